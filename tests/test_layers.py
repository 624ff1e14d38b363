"""Imports go down only, and a healthy rerun loads only what it needs. See docs/architecture.md."""

import ast
import graphlib
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from support import wheels
from support.world import INSTALL, ROOT

PACKAGE = ROOT / "installer/studio_installer"
LAYERS = [
    {"model"},
    {"util"},
    {"formats", "policy"},
    {"index", "venv", "inputs", "host", "probe", "report"},
    {"uv", "profiles", "shipping"},
    {"project", "components"},
    {"pipeline"},
    {"commands"},
    {"options", "bootstrap"},
    {"help"},
    {"arguments"},
    {"cli"},
    {"api", "__main__"},
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}
# What the pure layers may import. Of `pathlib`, they use paths as values only.
PURE_MODULES = {
    *(
        "bisect",
        "collections",
        "datetime",
        "contextlib",
        "difflib",
        "errno",
        "fnmatch",
        "functools",
        "zlib",
        "itertools",
    ),
    *("json", "operator", "packaging", "pathlib", "re", "shlex", "sys", "typing", "urllib.parse"),
}
EFFECTS = {
    *(
        "open",
        "print",
        "input",
        "exists",
        "is_dir",
        "is_file",
        "is_symlink",
        "stat",
        "glob",
        "iterdir",
    ),
    *(
        "read_text",
        "read_bytes",
        "write_text",
        "write_bytes",
        "mkdir",
        "unlink",
        "rename",
        "resolve",
    ),
    *("absolute", "expanduser", "exit", "stdout", "stderr"),
}


class Import(NamedTuple):
    importer: str
    module: str
    is_in_function: bool


@cache
def modules():
    paths = sorted(PACKAGE.rglob("*.py"))
    names = (".".join(path.relative_to(PACKAGE).with_suffix("").parts) for path in paths)
    return [(name, ast.parse(path.read_bytes())) for name, path in zip(names, paths, strict=True)]


@cache
def imports():
    return list(_imports())


def _imports():
    for name, tree in modules():
        functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
        nested = {node for function in functions for node in ast.walk(function)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from (Import(name, alias.name, node in nested) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{name} has a relative import"
                whole = node.module == "studio_installer"
                targets = (
                    [f"{node.module}.{alias.name}" for alias in node.names]
                    if whole
                    else [node.module]
                )
                yield from (Import(name, target, node in nested) for target in targets)


def our_imports():
    return [
        item._replace(module=item.module.removeprefix("studio_installer."))
        for item in imports()
        if item.module.startswith("studio_installer.") and not item.module.endswith("__version__")
    ]


def part(module):
    return module.partition(".")[0]


def test_imports_go_down_only():
    wrong = [
        item
        for item in our_imports()
        if part(item.module) != part(item.importer)
        and LEVEL[part(item.module)] >= LEVEL[part(item.importer)]
    ]
    assert wrong == []


def test_no_modules_import_each_other():
    graph = defaultdict(set)
    for item in our_imports():
        graph[item.importer].add(item.module)
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= graph.keys()


def test_the_model_and_the_policy_can_do_no_input_or_output():
    pure = ("model", "policy")
    reached = {item.module for item in imports() if part(item.importer) in pure}
    outside = {
        module
        for module in reached
        if not module.startswith(("studio_installer.model", "studio_installer.policy"))
    }
    assert {
        module for module in outside if {module, part(module)}.isdisjoint(PURE_MODULES)
    } == set()
    for name, tree in modules():
        if part(name) in pure:
            called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
            names = {
                getattr(function, "attr", None) or getattr(function, "id", None)
                for function in called
            }
            assert names.isdisjoint(EFFECTS), name


def test_the_index_is_used_through_its_interface():
    inner = [item for item in our_imports() if item.module.startswith("index.")]
    assert {part(item.importer) for item in inner} == {"index"}


# Only these are imported inside functions, to keep the bootstrap and a healthy rerun light.
IMPORTED_LATE = {
    *(
        "state.venv_lock",
        "index.http",
        "requirements.request_files",
        "report.live",
        "uv.workspaces",
    ),
    *(f"pipeline.{name}" for name in ("adoption", "config", "declared", "lock_reading", "preview")),
    *(f"pipeline.python_{name}" for name in ("search", "sources")),
    "stages.provide_python",
    *("profiles.inputs", "stages.project_metadata", "reconcile.loop"),
}


def test_our_modules_are_imported_inside_functions_only_at_known_seams():
    assert {item.module for item in our_imports() if item.is_in_function} == IMPORTED_LATE


LISTER = """
import os, runpy, sys
def leave(status, exit=os._exit):
    print(*sys.modules, file=sys.stderr, flush=True)
    exit(status)
os._exit = leave
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""
NEVER_ON_A_HEALTHY_RERUN = (
    *("httpx", "pip", "rich", "uv", "ssl", "packaging.pylock", "torch"),
    *("studio_installer.index", "studio_installer.uv", "studio_installer.state.venv_lock"),
    *(
        f"studio_installer.pipeline.{stage}"
        for stage in ("reconcile", "plan", "stage", "publish", "verify", "commit")
    ),
)


def loaded_by_a_healthy_rerun(world):
    process = world.start(INSTALL, script=world.write("lister.py", LISTER))
    stdout, stderr = process.communicate()
    assert "is healthy" in stdout
    return set(stderr.split())


def test_a_healthy_rerun_loads_nothing_that_changes_a_venv(installed):
    loaded = loaded_by_a_healthy_rerun(installed)
    assert "studio_installer.stages.work" in loaded
    assert loaded & set(NEVER_ON_A_HEALTHY_RERUN) == set()


def test_a_healthy_rerun_of_plain_requirements_loads_no_parser_for_them(world):
    wheels.wheel(world.links, "core")
    project = wheels.studio(world.root / "studio", 'dependencies = ["core>=1,<2"]')
    world.run("--project", project, "--no-torch", "--find-links", world.links)
    loaded = loaded_by_a_healthy_rerun(world)
    assert "studio_installer.requirements.line" in loaded
    assert "packaging" not in loaded


DELETING_CALLS = {"unlink", "rmtree", "removedirs", "rmdir"}
MAY_DELETE = {
    "util.deleting",
    # Its own half-written draft, and the empty folders that taking the lock made.
    *("util.files", "transaction.run_lock", "shipping.self_unpacking"),
}


def test_only_the_gate_deletes():
    def deletes(call):
        function = call.func
        is_on_a_path = getattr(function, "attr", None) in DELETING_CALLS
        return is_on_a_path or ast.unparse(function) == "os.remove"

    calls = ((name, node) for name, tree in modules() for node in ast.walk(tree))
    assert {
        name for name, node in calls if isinstance(node, ast.Call) and deletes(node)
    } == MAY_DELETE
