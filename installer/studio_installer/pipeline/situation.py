"""Everything that is known before anything is decided: the detect and inspect stages. Reads only."""

import os
import sys
from typing import TYPE_CHECKING, NamedTuple

from studio_installer import profiles
from studio_installer.environment import skeleton
from studio_installer.environment.audit import Inventory, Problem, audit
from studio_installer.environment.distributions import identity, is_info
from studio_installer.environment.skeleton import Skeleton
from studio_installer.environment.state import (
    MANIFEST_FILE,
    Manifest,
    Resolution,
    Saved,
    State,
    load_manifest,
    load_saved,
)
from studio_installer.environment.venv import Venv, running_venv, same_folder, site_packages
from studio_installer.errors import InputError, NoTorchError
from studio_installer.files import listing
from studio_installer.host import interpreter
from studio_installer.host.detect import detect, for_python
from studio_installer.host.interpreter import Interpreter
from studio_installer.host.model import Host
from studio_installer.locations import bundle_folder, constraints_folder
from studio_installer.pipeline.inputs import profile_inputs, read_inputs
from studio_installer.policy.advice import NeedsPythonError
from studio_installer.policy.gpus import identify
from studio_installer.policy.loading import load_tables
from studio_installer.policy.selection import Selection, Wishes, select
from studio_installer.policy.tables import Tables
from studio_installer.policy.wanted import Inputs, wishes_for
from studio_installer.request import Request, merge
from studio_installer.session import Session
from studio_installer.tasks import Task

if TYPE_CHECKING:
    from studio_installer.packages.bundle import Bundle
    from studio_installer.profiles.adapter import Profile

_NOTHING_SAVED = Saved(None, None, {}, ())


class Situation(NamedTuple):
    session: Session
    venv: Venv | None
    """None when planning for a host file or a bundle."""
    request: Request
    tables: Tables
    python: Interpreter
    host: Host
    inputs: Inputs
    selection: Selection | None
    """None without torch."""
    saved: Saved
    skeleton: Skeleton
    manifest: Manifest | None
    inventory: Inventory
    bundle: "Bundle | None"
    profile: "Profile | None"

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


def gather(session: Session, venv: Venv | None) -> Situation:
    session.report.stage("detect")
    exists = venv is not None and venv.exists()
    saved = load_saved(venv) if venv else _NOTHING_SAVED
    prefix = saved.state and saved.state.prefix
    examined = (
        Task(lambda: skeleton.examine(venv, prefix, session.child_environment))
        if venv and exists
        else None
    )
    bundle = _bundle()
    request, profile = _request(session, venv, saved, bundle)
    tables = load_tables(
        [constraints_folder(), *([profile.folder] if profile else [])], request.rules
    )
    session.report.log(f"request: {request}")
    machine = Task(lambda: _host(session, request, tables))
    manifest = load_manifest(venv) if venv and exists else None
    frame = examined.result(session.cancel) if examined else Skeleton(None)
    python = frame.python or _base_python(session, request, venv if exists else None, saved, bundle)
    _require_named_python(session, frame, venv)
    inventory = Inventory()
    if venv and exists:
        session.report.stage("inspect")
        inventory = _inspect(session, venv, python, saved, manifest, frame, tables)
    found = machine.result(session.cancel)

    def under(python: Interpreter) -> Situation:
        host = found if session.options.host else for_python(found, python)
        base = _bundled_inputs(bundle, host)
        if profile and base is None:
            base = profile_inputs(
                profile,
                session,
                request,
                host,
                tables,
                venv.root if venv else None,
                inventory.dists,
            )
        inputs = read_inputs(
            session, request, host, tables, saved.state and saved.state.resolution, base
        )
        wishes = _wishes(request, inputs, tables, bundle)
        selection = None if request.no_torch else select(host, wishes, tables)
        return Situation(
            session,
            venv,
            request,
            tables,
            python,
            host,
            inputs,
            selection,
            saved,
            frame,
            manifest,
            inventory,
            bundle,
            profile,
        )

    situation = under(python)
    first = situation.selection
    if (
        first
        and isinstance(first.refusal, NeedsPythonError)
        and not (frame.python or request.python or session.options.host or bundle)
    ):
        from studio_installer.host import pythons

        for other in map(under, pythons.installed(session)):
            if (
                other.selection
                and other.selection.backend == first.backend
                and other.selection.builds
            ):
                session.report.warning(
                    f"Python {python.version} has no usable torch, so the venv gets Python {other.python.version} ({other.python.base})."
                )
                return other
    return situation


def _bundle() -> "Bundle | None":
    folder = bundle_folder()
    if folder is None:
        return None
    from studio_installer.packages.bundle import read_bundle

    return read_bundle(folder)


def _request(
    session: Session, venv: Venv | None, saved: Saved, bundle: "Bundle | None"
) -> tuple[Request, "Profile | None"]:
    given = session.options.given
    base = Request() if session.options.reset or saved.request is None else saved.request
    if bundle is not None:
        same = saved.state is not None and saved.state.bundle == bundle.identity
        own = bundle.resolution.request
        base = (
            base._replace(find_links=own.find_links, rules=own.rules)
            if same and not session.options.reset
            else own
        )
        given = {**given, "find_links": own.find_links + tuple(given.get("find_links", ()))}
    name = given.get("profile", base.profile)
    if (
        name is None
        and venv
        and saved.request is None
        and bundle is None
        and not given.get("requirements")
        and same_folder(venv.root, running_venv())
    ):
        names = listing(venv.root / site_packages(interpreter.running().short))
        name = profiles.triggered(
            session.environ, venv.root, {identity(n)[0] for n in names if is_info(n)}
        )
    if name in (None, "none"):
        return merge(base, given), None
    from studio_installer.profiles.adapter import Profile

    profile = Profile(name)
    system = {"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux")
    platform = f"{system}-{interpreter.running().arch}"
    from_variables = (
        {} if bundle else profile.options(session.environ, venv.root if venv else None, platform)
    )
    return merge(base, {**from_variables, **given, "profile": name}), profile


def _host(session: Session, request: Request, tables: Tables) -> Host:
    if session.options.host is None:
        return identify(
            detect(session.environ, interpreter.running(), tables.mask_variables), tables
        )
    from studio_installer.host.hostfile import read_host

    host = read_host(session.options.host)
    python = request.python if request.python and request.python[:2] == "3." else host.python
    return identify(host._replace(python=python), tables)


def _base_python(
    session: Session, request: Request, broken: Venv | None, saved: Saved, bundle: "Bundle | None"
) -> Interpreter:
    """For a new venv, or for one whose own Python is gone and which keeps its version if it can."""
    running = interpreter.running()
    if session.options.host or not (request.python or broken or bundle):
        return running
    from studio_installer.host import pythons

    if bundle is not None:
        return pythons.find(request.python or bundle.resolution.python, session)
    if broken is None or "python" in session.options.given:
        return pythons.find(request.python or running.short, session)
    configuration = broken.configuration()
    recorded = ".".join(
        (configuration.get("version_info") or configuration.get("version") or "").split(".")[:2]
    )
    version = saved.state.resolution.python if saved.state else recorded
    for path in skeleton.recorded_base(broken, saved.state and saved.state.interpreter):
        found = interpreter.ask(path, session.child_environment).interpreter
        if found and found.short == (version or found.short):
            return found
    try:
        return pythons.find(version or running.short, session)
    except NoTorchError:
        return running


def _require_named_python(session: Session, frame: Skeleton, venv: Venv | None) -> None:
    wish = session.options.given.get("python")
    if wish and frame.python and venv:
        from studio_installer.host import pythons

        named = pythons.find(wish, session).short if os.path.isabs(wish) else wish
        if not pythons.matches(frame.python, named):
            message = (
                f"{venv.root} has Python {frame.python.version}, and --python asks for {wish}."
            )
            raise InputError(message, "A venv keeps its Python: name a new folder with --venv.")


def _inspect(
    session: Session,
    venv: Venv,
    python: Interpreter,
    saved: Saved,
    manifest: Manifest | None,
    frame: Skeleton,
    tables: Tables,
) -> Inventory:
    state, site = saved.state, site_packages(python.short)
    # Without a manifest there are no times to go by, so only hashes can tell.
    deep = session.options.deep or (manifest is None and not session.options.no_resolve)
    inventory = audit(
        venv.root,
        site,
        manifest,
        saved.versions if state else {},
        state and state.prefix,
        deep=deep,
        unaudited=tables.unaudited,
    )
    lost = [*saved.damaged, *([MANIFEST_FILE] if state and manifest is None else [])]
    problems = [
        *frame.problems,
        *(Problem("damaged-state", None, f"{name} is missing or damaged") for name in lost),
    ]
    if state and state.resolution.python != python.short:
        problems.append(
            Problem(
                "python-changed",
                None,
                f"it was made with Python {state.resolution.python}, and must move to {python.short}",
            )
        )
    if manifest is not None:
        from studio_installer.environment import bytecode

        bad = bytecode.harmful(
            session, python.base, venv.root, manifest, inventory.folders, deep=session.options.deep
        )
        problems += [
            Problem("damaged-bytecode", _owner(path, inventory), f"{path} is damaged")
            for path in bad[:5]
        ]
        inventory = inventory._replace(litter=(*inventory.litter, *bad))
    return inventory._replace(
        problems=(*problems, *inventory.problems), intruders=inventory.intruders + frame.fatal_hooks
    )


def _owner(bytecode: str, inventory: Inventory) -> str | None:
    folder, _, name = bytecode.partition("/__pycache__/")
    source = f"{folder}/{name.partition('.')[0]}.py"
    return next((dist.name for dist in inventory.dists.values() if source in dist.files), None)


def _bundled_inputs(bundle: "Bundle | None", host: Host) -> Inputs | None:
    if bundle is None:
        return None
    made_for = bundle.resolution
    if (made_for.platform, made_for.python) != (host.platform, host.python):
        raise NoTorchError(
            f"This bundle is for Python {made_for.python} on {made_for.platform}, and the venv has Python {host.python} on {host.platform}.",
            "Name a new folder with --venv, or make a bundle for this machine with `bundle DIR --host FILE`.",
        )
    return made_for.inputs


def _wishes(request: Request, inputs: Inputs, tables: Tables, bundle: "Bundle | None") -> Wishes:
    wishes = wishes_for(request, inputs, tables)
    build = bundle and bundle.resolution.build
    if build and wishes.backend == "auto":
        return wishes._replace(backend=build.backend)
    return wishes
