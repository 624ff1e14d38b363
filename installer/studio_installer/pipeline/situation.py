"""What is known before anything is decided: the detect and inspect stages. Reads only."""

from typing import TYPE_CHECKING, NamedTuple

from studio_installer.host import interpreter
from studio_installer.host.detect import detect_host, for_python
from studio_installer.inputs.host_file import read_host
from studio_installer.inputs.tables import load_tables
from studio_installer.model.errors import NeedsPythonError
from studio_installer.model.host import Host, Interpreter
from studio_installer.model.installed import Inventory, Manifest, Scaffold
from studio_installer.model.layout import site_packages
from studio_installer.model.request import Request
from studio_installer.model.requirements import Inputs
from studio_installer.model.state import Resolution, Saved, State
from studio_installer.model.tables import Tables
from studio_installer.model.torch import Selection
from studio_installer.pipeline import base_python, pythons
from studio_installer.pipeline.asking import Asked, asked_of, inputs_for
from studio_installer.policy.gpus import identify
from studio_installer.policy.selection import select
from studio_installer.policy.torch_constraints import torch_constraints
from studio_installer.util.locations import constraints_folder
from studio_installer.util.run import Run
from studio_installer.util.tasks import Task
from studio_installer.venv import scaffold
from studio_installer.venv.saved import load_manifest, load_saved
from studio_installer.venv.target import Venv

if TYPE_CHECKING:
    from studio_installer.model.state import Bundle

_NOTHING_SAVED = Saved(None, None, {}, ())


class Situation(NamedTuple):
    run: Run
    venv: Venv | None
    """None when planning for a host file or a bundle."""
    asked: Asked
    tables: Tables
    saved: Saved
    scaffold: Scaffold
    manifest: Manifest | None
    inventory: Inventory
    python: Interpreter
    host: Host
    inputs: Inputs = Inputs()
    selection: Selection | None = None
    """None without torch."""

    @property
    def request(self) -> Request:
        return self.asked.request

    @property
    def bundle(self) -> "Bundle | None":
        return self.asked.bundle

    @property
    def state(self) -> State | None:
        return self.saved.state

    @property
    def site(self) -> str:
        return site_packages(self.python.short)

    @property
    def earlier(self) -> Resolution | None:
        """The resolution that stands unless something has changed."""
        if self.bundle and not (self.state and self.state.bundle == self.bundle.identity):
            return self.bundle.resolution
        return self.state and self.state.resolution


def gather(run: Run, venv: Venv | None) -> Situation:
    run.events.stage("detect")
    saved = load_saved(venv) if venv else _NOTHING_SAVED
    existing, prefix = venv if venv and venv.exists() else None, saved.state and saved.state.prefix
    # Both of these mostly wait for a child process.
    examined = Task(
        lambda: (
            scaffold.examine(existing, prefix, run.child_environment)
            if existing
            else Scaffold(None)
        )
    )
    asked = asked_of(run, venv, saved)
    run.events.log(f"request: {asked.request}")
    shipped = [constraints_folder(), *([asked.profile.folder] if asked.profile else [])]
    tables = load_tables(shipped, asked.rule_folders)
    machine = Task(lambda: _host(run, asked.request, tables))
    manifest = load_manifest(existing) if existing else None
    frame = examined.result(run.cancel)
    if existing is None:
        python, inventory = base_python.for_new_venv(run, asked), Inventory()
    else:
        from studio_installer.pipeline.inspection import inspect

        python = frame.python or base_python.for_broken_venv(run, asked, existing, saved.state)
        base_python.require_as_named(run, existing, python)
        inventory = inspect(run, existing, python, saved, manifest, frame, tables)
    host = machine.result(run.cancel)
    now = _under(
        Situation(run, venv, asked, tables, saved, frame, manifest, inventory, python, host),
        python,
    )
    free_to_choose = not (frame.python or asked.request.python or run.options.host or asked.bundle)
    return _with_a_usable_python(now) if free_to_choose else now


def _host(run: Run, request: Request, tables: Tables) -> Host:
    if run.options.host is None:
        return identify(
            detect_host(run.environ, interpreter.running(), tables.mask_variables), tables
        )
    host = read_host(run.options.host)
    python = request.python if request.python and request.python[:2] == "3." else host.python
    return identify(host._replace(python=python), tables)


def _under(now: Situation, python: Interpreter) -> Situation:
    """Markers and wheels follow the Python, and so do the inputs and the selection."""
    host = now.host if now.run.options.host else for_python(now.host, python)
    earlier, root = now.state and now.state.resolution, now.venv.root if now.venv else None
    inputs = inputs_for(now.run, now.asked, host, now.tables, earlier, root, now.inventory.dists)
    constraints = torch_constraints(now.request, inputs, now.tables)
    if constraints.backend == "auto" and now.bundle and now.bundle.resolution.build:
        constraints = constraints._replace(backend=now.bundle.resolution.build.backend)
    selection = None if now.request.no_torch else select(host, constraints, now.tables)
    return now._replace(python=python, host=host, inputs=inputs, selection=selection)


def _with_a_usable_python(now: Situation) -> Situation:
    if now.selection and isinstance(now.selection.refusal, NeedsPythonError):
        for python in pythons.installed(now.run):
            other = _under(now, python)
            if (
                other.selection
                and other.selection.builds
                and other.selection.backend == now.selection.backend
            ):
                now.run.events.warning(
                    f"Python {now.python.version} has no usable torch, so the venv gets Python "
                    f"{python.version} ({python.base})."
                )
                return other
    return now
