"""The component `studio-runtime`: a module from which a studio reads verification's results."""

import posixpath
from pathlib import Path

from studio_installer.components.metadata import has_contents, with_metadata
from studio_installer.components.protocol import ComponentInput
from studio_installer.model.facts import runtime_facts
from studio_installer.model.goal import Goal
from studio_installer.model.installed import Dist
from studio_installer.model.layout import OWN_METADATA, RUNTIME_PACKAGE
from studio_installer.tables.rules import compile_options
from studio_installer.torch.drafting import facts_of
from studio_installer.util.hashes import sha256_of_text

_VERSION = "1"
_CLUSTER_CHECK = Path(__file__).with_name("cluster_check.py")
_MODULE = '''\
"""What the installer observed of this environment. Importing this does not import torch."""

import os
import sys

# This makes `studio_runtime.cluster` a file in the folder of the same name.
__path__ = [os.path.splitext(__file__)[0]]

_CONTENTS = {contents!a}
fingerprint = {digest!a} + "-" + sys.version.split()[0]
facts = {facts!a}
addons = {addons!a}
_COMPILE_OPTIONS = {options!a}
_PROVEN = {proven!a}
_TOOLS = {tools!a}


def can(capability):
    """Whether verification has proven a capability, such as "qlora"."""
    return capability in _PROVEN


def tool(name):
    """The folder of a native tool, such as "llama.cpp", or None if the venv does not have it."""
    if name not in _TOOLS:
        return None
    return os.path.normpath(os.path.join(os.path.dirname(__file__), _TOOLS[name]))


def compile_options():
    """Inductor options that this torch and GPU accept, for `torch.compile(options=...)`."""
    return dict(_COMPILE_OPTIONS)
'''


class StudioRuntime:
    """Writes `studio_runtime`, and a `.pth` file that sets the rules' environment variables."""

    name = RUNTIME_PACKAGE
    purpose = "It records what verification found out about this environment."

    def wanted(self, goal: Goal) -> str | None:
        """Returns the version unconditionally, because every venv has this component."""
        return _VERSION

    def is_current(self, installed: Dist, given: ComponentInput) -> bool:
        """Whether the installed copy consists of exactly the expected files."""
        contents = _contents(given)
        is_hidden_from_pip = installed.info.endswith(OWN_METADATA)
        has_no_others = installed.paths_outside_metadata == contents.keys()
        return (
            is_hidden_from_pip and has_no_others and has_contents(installed, given.root, contents)
        )

    def stage(self, folder: Path, given: ComponentInput) -> Dist:
        """Writes the files into the staging folder's site-packages."""
        contents = _contents(given)
        (folder / given.goal.site / "studio_runtime").mkdir(parents=True)
        for path, data in contents.items():
            (folder / path).write_bytes(data)
        return with_metadata(self.name, _VERSION, contents, folder, given.goal.site)


def _contents(given: ComponentInput) -> dict[str, bytes]:
    """Returns the files, by their paths in the venv."""
    goal, plan, evidence = given.goal, given.plan, given.evidence
    facts = facts_of(goal, plan.build, plan.facts)
    options = compile_options(goal.tables, facts, evidence.inductor_options)
    proven = [name for name, capability in evidence.capabilities.items() if capability.works]
    contents = {
        package.name: f"{package.version} {package.sha256 or package.commit or ''}"
        for package in plan.packages
    }
    for tool in plan.tools:
        hashes = " ".join(sorted(file.sha256 for file in tool.files))
        contents[f"the tool {tool.name}"] = f"{tool.version} {sha256_of_text(hashes)}"
    contents = dict(sorted(contents.items()))
    files = {
        "studio_runtime/cluster.py": _CLUSTER_CHECK.read_text("utf-8"),
        "studio_runtime.py": _MODULE.format(
            contents=contents,
            digest=sha256_of_text(ascii(contents))[:32],
            facts=dict(runtime_facts(plan.facts)),
            addons=plan.enabled_addons,
            options=dict(options),
            proven=sorted(proven),
            tools={
                tool.name: posixpath.relpath(f"/{tool.folder}", f"/{goal.site}")
                for tool in plan.tools
            },
        ),
    }
    if plan.env:
        # torch reads its environment variables on import, so they must be set at start-up.
        calls = "".join(
            f"; os.environ.setdefault({name!a}, {value!a})"
            for name, value in sorted(plan.env.items())
        )
        files["studio_runtime.pth"] = f"import os{calls}\n"
    return {f"{goal.site}/{name}": text.encode() for name, text in files.items()}
