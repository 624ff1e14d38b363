"""The component `studio-runtime`: a module from which a studio reads verification's results."""

from pathlib import Path

from studio_installer.components.protocol import ComponentInput
from studio_installer.model.facts import runtime_facts
from studio_installer.model.goal import Goal
from studio_installer.model.installed import Dist
from studio_installer.model.layout import OWN_METADATA
from studio_installer.tables.rules import compile_options
from studio_installer.torch.drafting import facts_of
from studio_installer.util.files import read_or_empty
from studio_installer.util.hashes import record_hash
from studio_installer.venv.distributions import read_dist, with_current_stats

_NAME, _VERSION = "studio-runtime", "1"
_INFO = f"studio_runtime-{_VERSION}{OWN_METADATA}"
_METADATA = f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {_VERSION}\n"
_MODULE = '''\
"""What the installer observed of this environment. Importing this does not import torch."""

facts = {facts!a}
_COMPILE_OPTIONS = {options!a}
_PROVEN = {proven!a}


def can(capability):
    """Whether verification has proven a capability, such as "qlora"."""
    return capability in _PROVEN


def compile_options():
    """Inductor options that this torch and GPU accept, for `torch.compile(options=...)`."""
    return dict(_COMPILE_OPTIONS)
'''


class StudioRuntime:
    """Writes `studio_runtime.py`, and a `.pth` file that sets the rules' environment variables."""

    name = _NAME
    purpose = "It records what verification found out about this environment."

    def wanted(self, goal: Goal) -> str | None:
        """Returns the version unconditionally, because every venv has this component."""
        return _VERSION

    def is_current(self, installed: Dist, root: Path, given: ComponentInput) -> bool:
        """Whether the installed copy consists of exactly the expected files, plus a RECORD."""
        files = _contents(given)
        if len(installed.files) != len(files) + 1:
            return False
        site = root / installed.site
        return all(read_or_empty(site / path) == data for path, data in files.items())

    def stage(self, folder: Path, given: ComponentInput) -> Dist:
        """Writes the files, with a RECORD, into the staging folder's site-packages."""
        site = folder / given.goal.site
        (site / _INFO).mkdir(parents=True)
        rows = []
        for path, data in _contents(given).items():
            (site / path).write_bytes(data)
            rows.append(f"{path},sha256={record_hash(site / path)},{len(data)}\n")
        (site / _INFO / "RECORD").write_bytes(("".join(rows) + f"{_INFO}/RECORD,,\n").encode())
        return with_current_stats(folder, read_dist(folder, f"{given.goal.site}/{_INFO}"))


def _contents(given: ComponentInput) -> dict[str, bytes]:
    """Returns the files, by their paths in site-packages."""
    goal, plan, evidence = given
    facts = facts_of(goal, plan.build, plan.facts)
    options = compile_options(goal.tables, facts, evidence.inductor_options)
    proven = [name for name, capability in evidence.capabilities.items() if capability.works]
    files = {
        "studio_runtime.py": _MODULE.format(
            facts=dict(runtime_facts(plan.facts)), options=dict(options), proven=sorted(proven)
        ),
        f"{_INFO}/METADATA": _METADATA,
        f"{_INFO}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{_INFO}/INSTALLER": "studio-installer\n",
    }
    if plan.env:
        # torch reads its environment variables on import, so they must be set at start-up.
        calls = "".join(
            f"; os.environ.setdefault({name!a}, {value!a})"
            for name, value in sorted(plan.env.items())
        )
        files["studio_runtime.pth"] = f"import os{calls}\n"
    return {path: text.encode() for path, text in files.items()}
