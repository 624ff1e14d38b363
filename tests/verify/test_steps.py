"""Which steps a verification runs, in which process, and with which variables."""

import pytest

from studio_installer.model.installed import Exports
from studio_installer.model.packages import LockedPackage
from studio_installer.model.tables import Smoke
from studio_installer.verify.steps import probe_target, steps_for
from support import values
from support.values import CPU_BUILD, GPU_BUILD, GPU_HOST, asking, dist, goal, healthy, plan_of

SMOKES = (Smoke("train"), Smoke("beside", parallel=True))
TABLES = values.shipped_tables()._replace(smokes=SMOKES)
TORCH, LAST = ["torch", "device"], ["inductor", "triton"]
ALL_IN_ONE = [*TORCH, "app", "train", "beside", *LAST]
IN_TWO = [*TORCH, "app", "train", *LAST], [*TORCH, "beside", "compile"]
PROCESSES = {
    "without torch": (None, {}, {}, (["app", "train", "beside"], [])),
    "on the CPU": (CPU_BUILD, {}, {}, (ALL_IN_ONE, [])),
    "--deep": (CPU_BUILD, {}, {"deep": True}, IN_TWO),
    "on a GPU for the first time": (GPU_BUILD, {}, {"host": GPU_HOST}, IN_TWO),
    "on a GPU again": (GPU_BUILD, {"compile.works": False}, {"host": GPU_HOST}, (ALL_IN_ONE, [])),
    "a GPU that is away": (GPU_BUILD, {}, {}, (ALL_IN_ONE, [])),
}


@pytest.mark.parametrize("case", PROCESSES)
def test_the_steps_of_each_process(case):
    build, facts, options, expected = PROCESSES[case]
    plan = plan_of("app", asked=asking("app"), build=build, facts=facts)
    steps = steps_for(plan, {"app": dist("app")}, {}, goal(tables=TABLES, **options), ())
    names = tuple(
        [{"import": step.argument, "smoke": step.title}.get(step.kind, step.kind) for step in part]
        for part in (steps.main, steps.slow)
    )
    assert names == expected


HOOKED = dist("my-app", "1.0", "my_app.pth")
IMPORTS = {
    "a requested package": (dist("my-app"), Exports(), [("import", "my_app")]),
    "a module of another name": (dist("my-app", "1", "ui.py"), Exports(), [("import", "ui")]),
    "a mere dependency": (dist("helper"), Exports(), []),
    "a dependency that the tables know": (dist("mlx"), Exports(), [("import", "mlx.core")]),
    "one that is wanted as well": (dist("also"), Exports(), [("import", "also")]),
    "one that needs no verifying": (dist("quiet"), Exports(), []),
    "an editable": (HOOKED, Exports({}, True, ("ui/__init__.py",)), [("import", "ui")]),
    "an editable behind a hook": (HOOKED, Exports({}, True), [("import_if_found", "my_app")]),
}


@pytest.mark.parametrize("case", IMPORTS)
def test_what_is_imported(case):
    installed, exports, expected = IMPORTS[case]
    name = installed.name
    plan = plan_of(name, asked=asking("my-app") + asking("quiet", verify=False))
    steps = steps_for(plan, {name: installed}, {name: exports}, goal(tables=TABLES), ["also"])
    assert [(step.kind, step.argument) for step in steps.all if step.loads] == expected


def test_only_a_projects_commands_must_load():
    plan = plan_of("library", LockedPackage("studio", "1.0", "directory"))
    exports = {name: Exports({name: f"{name}.cli:main"}) for name in plan.versions}
    steps = steps_for(plan, {}, exports, goal(tables=TABLES), ())
    commands = {step.package: step.required for step in steps.all if step.kind == "command"}
    assert commands == {"library": False, "studio": True}
    assert steps.modules == ["library.cli", "studio.cli"]


def target(environ, build=GPU_BUILD, host=GPU_HOST, current=None, **fields):
    plan = plan_of(build=build, **fields)
    return probe_target(plan, goal(host=host), current or healthy(), environ)


def test_the_probe_keeps_to_the_users_gpus_and_hides_those_that_it_must_not_touch():
    on_gpu, away = target({"CUDA_VISIBLE_DEVICES": "2,3"}), target({}, host=values.CPU_HOST)
    assert (on_gpu.device, on_gpu.mask_entries) == ("cuda", ("2", "3"))
    assert (away.device, away.env["CUDA_VISIBLE_DEVICES"]) == ("cpu", "-1")


def test_a_rules_variable_gives_way_to_the_users_and_never_switches_compile_off():
    env = target(
        {"MINE": "0"}, env=dict.fromkeys(("MINE", "FAST", "TORCH_COMPILE_DISABLE"), "1")
    ).env
    assert env["FAST"] == "1" and not env.keys() & {"MINE", "TORCH_COMPILE_DISABLE"}


@pytest.mark.parametrize(
    ("provenance", "file", "must_be_inside"),
    [
        ("vendor", "a.pth", True),
        ("adopted", "torch/__init__.py", True),
        ("adopted", "a.pth", False),
    ],
)
def test_only_an_adopted_editable_torch_may_lie_outside_the_venv(provenance, file, must_be_inside):
    current = healthy()._replace(inventory=values.inventory(dist("torch", "2.13.0", file)))
    found = target({}, GPU_BUILD._replace(provenance=provenance), current=current)
    assert (found.torch_inside == current.venv.root) == must_be_inside
