"""Imports go down only, and a healthy rerun loads only what it needs. See docs/architecture.md."""

import ast
import graphlib
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from support.world import INSTALL, ROOT

PACKAGE = ROOT / "installer/studio_installer"
# A folder or module may import only those that come before it.
ORDER = [
    "model",
    "util",
    "report",
    "bootstrap",
    "tables",
    "host",
    "requirements",
    "venv",
    "state",
    "checkouts",
    "transaction",
    "torch",
    "index",
    "uv",
    "verify",
    "builds",
    "staging",
    "pythons",
    "project",
    "profiles",
    "resolve",
    "own_builds",
    "locks",
    "single_file",
    "components",
    "native_tools",
    "addons",
    "studios",
    "stages",
    "reconcile",
    "adoption",
    "uninstalling",
    "shipping",
    "commands",
    "launching",
    "options",
    "help",
    "mistakes",
    "arguments",
    "cli",
    "api_options",
    "api",
    "__main__",
]
LEVEL = {part: level for level, part in enumerate(ORDER)}
# These decide, and have no effects. All of `model/` is pure too.
PURE = [
    "addons.sorting",
    "adoption.offers",
    "adoption.requests",
    "builds.needs",
    "builds.toolchain",
    "host.gpus",
    "index.other_wheels",
    "state.source_changes",
    "locks.machines",
    "locks.variants",
    "native_tools.notices",
    "native_tools.wishes",
    "own_builds.rules",
    "pythons.limits",
    "reconcile.coming_forward",
    "reconcile.going_back",
    "reconcile.holding",
    "reconcile.next_step",
    "reconcile.search",
    "reconcile.trials",
    "report.time_left",
    "requirements.freezes",
    "requirements.lock_conflicts",
    "resolve.inputs",
    "resolve.outdated_rules",
    "resolve.preferences",
    "resolve.torch_choice",
    "shipping.starting_point",
    "stages.diff",
    "stages.notices",
    "stages.removal",
    "stages.work",
    "state.digests",
    "studios.rollback_hold",
    "tables.causes",
    "tables.lookups",
    "tables.rules",
    "tables.tool_rows",
    "torch.advice",
    "torch.candidates",
    "torch.compatibility",
    "torch.constraints",
    "torch.drafting",
    "torch.goal_torch",
    "torch.keeping",
    "torch.selection",
    "venv.jobs",
    "venv.modules",
    "venv.unlocked",
    "verify.blame",
    "verify.capabilities",
    "verify.failure_report",
    "verify.inheritance",
    "verify.proofs",
    "verify.recheck_rules",
    "verify.steps",
    "verify.verdicts",
]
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
                whole = (ROOT / "installer" / node.module.replace(".", "/")).is_dir()
                whole &= node.module != "studio_installer.index"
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


def is_pure(module):
    return part(module) == "model" or module in PURE


def test_the_pure_modules_can_do_no_input_or_output():
    assert set(PURE) <= {name for name, _ in modules()}
    for item in imports():
        if is_pure(item.importer):
            is_allowed = not {item.module, part(item.module)}.isdisjoint(PURE_MODULES)
            assert is_allowed or is_pure(item.module.removeprefix("studio_installer.")), item
    for name, tree in modules():
        if is_pure(name):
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
    "addons.reading",
    "commands.update",
    "index.http",
    "locks.reading",
    "profiles.inputs",
    "pythons.search",
    "pythons.sources",
    "reconcile.loop",
    "report.live",
    "requirements.added_files",
    "requirements.request_files",
    "single_file.packing",
    "stages.bundle_variant",
    "stages.config",
    "stages.declared",
    "stages.equipping",
    "stages.newer_releases",
    "stages.preview",
    "stages.project_metadata",
    "stages.provide_python",
    "state.loading",
    "state.venv_lock",
    "studios.address_watcher",
    "uv.workspaces",
    "verify.installed_torch",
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
    *(
        f"studio_installer.{name}"
        for name in (
            *("index", "uv", "state.venv_lock", "reconcile", "resolve.one_build"),
            *("stages.stage", "stages.publish", "stages.commit", "verify.verification"),
        )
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


DELETING_CALLS = {"unlink", "rmtree", "removedirs", "rmdir"}
MAY_DELETE = {
    "util.deleting",
    # Its own half-written draft, and the empty folders that taking the lock made.
    *("util.files", "transaction.run_lock", "single_file.self_unpacking"),
    # A staged file that it has just copied. It runs where the gate cannot be imported.
    "venv.hash_worker",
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


def test_pips_private_modules_are_imported_in_one_file():
    importers = {item.importer for item in imports() if part(item.module) == "pip"}
    assert importers == {"util.pip_internals"}
