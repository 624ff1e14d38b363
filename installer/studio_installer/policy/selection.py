"""Which torch builds suit a host, best first, and why not the others. Pure."""

import re
from collections.abc import Sequence

from studio_installer.model.errors import InputError, NoTorchError, did_you_mean
from studio_installer.model.host import NO_DRIVER, Gpu, Host
from studio_installer.model.tables import Backend, Tables, Variant
from studio_installer.model.torch import Build, Selection, TorchConstraints, Verdict
from studio_installer.model.versions import mentioned, public_version, release_in, release_numbers
from studio_installer.policy import advice, gpus
from studio_installer.policy.builds import backend_of_label, judge, nearest_row, row_for
from studio_installer.policy.causes import recognise


def select(host: Host, constraints: TorchConstraints, tables: Tables) -> Selection:
    """`host` has been through `gpus.identify`. A refusal is returned, as a venv may outlast it."""
    named = _named_backend(constraints, tables)
    if named is None:
        return _automatic(host, constraints, tables)
    selection = _for_backend(named, host, constraints, tables)
    if not selection.builds and selection.refusal is None:
        return selection._replace(refusal=advice.no_build(host, selection.gpus, named))
    return selection


def _named_backend(constraints: TorchConstraints, tables: Tables) -> Backend | None:
    names = {backend.name: backend.name for backend in tables.backends}
    names.update({variant.name: variant.backend for variant in tables.variants})
    if constraints.backend not in (*names, "auto"):
        fix = did_you_mean(constraints.backend, ["auto", *names])
        raise InputError(f"Unknown --backend '{constraints.backend}'.", fix)
    asked = {_backend_of_arch(arch, tables) for arch in constraints.archs}
    if constraints.backend != "auto":
        if names[constraints.backend] == "cpu":
            asked.clear()
        asked.add(names[constraints.backend])
    if len(asked) > 1:
        message = f"--gpu and --backend ask for {' and '.join(sorted(asked))} at once."
        raise InputError(message, "One venv holds one torch: choose one vendor.")
    return tables.backend_named(asked.pop()) if asked else None


def _backend_of_arch(arch: str, tables: Tables) -> str:
    known = {name: v.backend for v in tables.variants for row in v.builds for name in row.archs}
    shape = re.fullmatch(r"(sm_|gfx)[0-9a-f]{2,4}", arch)
    like = [
        backend
        for name, backend in known.items()
        if name == arch or (shape and name.startswith(shape[1]))
    ]
    if not like:
        fix = "Name an architecture, such as sm_89 or gfx1151. `detect` prints a machine's."
        raise InputError(f"Unknown --gpu '{arch}'.", fix)
    return like[0]


def _automatic(host: Host, constraints: TorchConstraints, tables: Tables) -> Selection:
    present = [b for b in tables.backends if any(gpu.vendor == b.vendor for gpu in host.gpus)]
    options = [_for_backend(backend, host, constraints, tables) for backend in present]
    dated = {row.arch for row in tables.gpus if row.dated}
    options.sort(key=lambda option: all(gpu.arch in dated for gpu in option.gpus))
    # A card that a driver update would wake outranks an integrated GPU that works today.
    for discrete in (True, False):
        group = [o for o in options if any(not gpu.integrated for gpu in o.gpus) == discrete]
        usable = [option for option in group if option.builds]
        if chosen := usable or [option for option in group if option.refusal]:
            return chosen[0]
    cpu = _for_backend(tables.backend_named("cpu"), host, constraints, tables)
    if not cpu.builds and cpu.refusal is None:
        return cpu._replace(refusal=advice.no_build(host, (), None))
    return cpu._replace(rejected=cpu.rejected + tuple(v for o in options for v in o.rejected))


def _for_backend(
    backend: Backend, host: Host, constraints: TorchConstraints, tables: Tables
) -> Selection:
    wanted, unverified = _gpus_to_serve(backend, host, constraints, tables)
    start = Selection(backend.name, constraints, gpus=tuple(wanted), unverified=unverified)
    archs = list(dict.fromkeys(gpu.arch for gpu in wanted if gpu.arch))
    named = constraints.backend != "auto"
    if wanted and not archs and not named and not backend.serves_unknown:
        return start
    if named or constraints.archs:
        # The venv may be meant for another machine, whose driver we cannot know.
        host = _without_missing_driver(host)
    served: list[str] = []
    for arch in archs:
        verdicts = _verdicts(backend, host, constraints, [*served, arch], tables)
        if any(not verdict.obstacles for verdict in verdicts):
            served.append(arch)
        elif not served or constraints.archs:
            refusal = _refusal(backend, host, constraints, [*served, arch], wanted, tables)
            if refusal or constraints.archs or arch == archs[-1]:
                return start._replace(archs=tuple(archs), rejected=tuple(verdicts), refusal=refusal)
    verdicts = _verdicts(backend, host, constraints, served, tables)
    builds = ranked([v.build for v in verdicts if not v.obstacles], host, constraints, tables)
    return start._replace(
        archs=tuple(served),
        gpus=tuple(gpu for gpu in wanted if gpu.arch in served or not served),
        builds=tuple(builds),
        rejected=tuple(verdict for verdict in verdicts if verdict.obstacles),
        refusal=None if builds else _refusal(backend, host, constraints, served, wanted, tables),
    )


def _without_missing_driver(host: Host) -> Host:
    return host._replace(nvidia_driver=None) if host.nvidia_driver == NO_DRIVER else host


def _gpus_to_serve(
    backend: Backend, host: Host, constraints: TorchConstraints, tables: Tables
) -> tuple[list[Gpu], str | None]:
    if backend.vendor is None:
        return [], None
    own = [gpu for gpu in host.gpus if gpu.vendor == backend.vendor]
    shown = gpus.visible(own, backend, host)
    doubts = [doubt.detail for doubt in host.doubts if doubt.vendor == backend.vendor]
    blocking = [d for d in doubts if (cause := recognise(d, tables)) and cause.unverified]
    unverified = None
    if not own:
        unverified = f"no {backend.title} GPU was found here"
    elif not shown:
        masks = ", ".join(
            name for mask in backend.masks for name in mask.variables if name in host.env
        )
        unverified = f"{masks} hides every GPU"
    elif blocking or (backend.needs_driver and host.nvidia_driver == NO_DRIVER):
        unverified = blocking[0] if blocking else "its driver is not installed"
    if constraints.archs:
        if not any(gpu.arch in constraints.archs for gpu in shown):
            unverified = unverified or f"no {' or '.join(constraints.archs)} GPU was found here"
        return [Gpu(backend.vendor, arch, arch, False) for arch in constraints.archs], unverified
    candidates = shown or own
    discrete = [gpu for gpu in candidates if not gpu.integrated]
    servable = {a for v in tables.variants for row in v.builds for a in row.archs}
    if discrete and any(gpu.arch in servable or backend.serves_unknown for gpu in discrete):
        candidates = discrete
    elif any(gpu.arch in servable for gpu in candidates):
        candidates = [gpu for gpu in candidates if gpu.arch in servable]
    return gpus.strongest_first(candidates), unverified


def variants_for(backend: str, constraints: TorchConstraints, tables: Tables) -> list[Variant]:
    return [
        v
        for v in tables.variants
        if v.backend == backend and constraints.backend in ("auto", backend, v.name)
    ]


def _verdicts(
    backend: Backend,
    host: Host,
    constraints: TorchConstraints,
    archs: Sequence[str],
    tables: Tables,
) -> list[Verdict]:
    known = [version for release in tables.releases for version in release.versions]
    versions = [version for version in known if release_in(version, constraints.torch)]
    verdicts = []
    for variant in variants_for(backend.name, constraints, tables):
        for version in versions or mentioned(constraints.torch)[:1]:
            if row := row_for(variant, version, host.platform):
                verdicts.append(judge(variant, row, version, host, archs, tables))
    return verdicts


def _refusal(
    backend: Backend,
    host: Host,
    constraints: TorchConstraints,
    archs: Sequence[str],
    wanted: Sequence[Gpu],
    tables: Tables,
) -> NoTorchError | None:
    """None if nothing that the user can change would help."""
    if fixable := advice.fix_for(
        _verdicts(backend, host, constraints, archs, tables), wanted, backend
    ):
        return fixable
    unbound = _verdicts(backend, host, TorchConstraints(), archs, tables)
    usable = ranked([v.build for v in unbound if not v.obstacles], host, TorchConstraints(), tables)
    if usable:
        return advice.excluded_by_request(constraints.torch, constraints.backend, usable[0], wanted)
    return advice.fix_for(unbound, wanted, backend)


def ranked(
    builds: Sequence[Build], host: Host, constraints: TorchConstraints, tables: Tables
) -> list[Build]:
    def rank(build: Build) -> tuple[object, ...]:
        variant = tables.variant_named(build.variant) or Variant(build.variant)
        toolkit = release_numbers(variant.toolkit or "")
        full = release_numbers(variant.toolkit_driver.get(host.os, "")) <= release_numbers(
            host.nvidia_driver or ""
        )
        closeness = toolkit if full else tuple(-part for part in (*toolkit, 0))
        preferred_variant = bool(variant.builds), build.variant == constraints.preferred_variant
        return (
            *preferred_variant,
            release_numbers(build.version),
            toolkit[:1],
            full,
            closeness,
            public_version(build.version).replace(".", "").isdecimal(),
        )

    return sorted(builds, key=rank, reverse=True)


def confirm(
    version: str, variant_name: str, host: Host, selection: Selection, tables: Tables
) -> Build | None:
    """Judges a wheel that really exists, which the tables need not list."""
    if not release_in(version, selection.constraints.torch):
        return None
    variant = tables.variant_named(variant_name)
    if variant is None:
        unpinned = selection.constraints.backend in ("auto", selection.backend)
        if unpinned and backend_of_label(variant_name, tables) == selection.backend:
            # Only the probe can judge a build that no table knows.
            return Build(selection.backend, variant_name, version, serves=selection.archs)
        return None
    row = nearest_row(variant, version, host.platform, tables) or next(iter(variant.builds), None)
    if row is None or variant not in variants_for(selection.backend, selection.constraints, tables):
        return None
    build, obstacles = judge(
        variant,
        row,
        public_version(version),
        _without_missing_driver(host),
        selection.archs,
        tables,
        published=True,
    )
    return None if obstacles else build._replace(version=version)


def default_variant(version: str, host: Host, tables: Tables, prefer: str) -> Variant | None:
    """What an unlabelled wheel of this version is, on this platform."""
    found = [
        variant
        for variant in tables.variants
        if (row := row_for(variant, version, host.platform))
        and row.default_index
        and release_in(version, row.default_index)
    ]
    return min(found, key=lambda variant: variant.backend != prefer, default=None)
