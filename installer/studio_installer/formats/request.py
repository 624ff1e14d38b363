"""A request, as the state, the lock, a bundle and `.studio/request.json` store it."""

from collections.abc import Iterable
from typing import Any

from studio_installer.formats.envelope import unwrap, wrap
from studio_installer.formats.fields import Fields, without_nulls
from studio_installer.model.credentials import in_all_text, without_credentials
from studio_installer.model.request import Request

PENDING_REQUEST_FORMAT = 1
_EVERY_INDEX = "*"


def dump_request(request: Request) -> dict[str, Any]:
    """Returns the stored form of a request, which has no credentials."""
    mirrors = {**request.vendor_mirrors, _EVERY_INDEX: request.sole_torch_index}
    table = {
        "requirements": request.requirements,
        "constraints": request.constraints,
        "overrides": request.overrides,
        "no_deps": request.no_deps,
        "add": request.add,
        "gpus": request.gpus,
        "groups": request.groups,
        "rules": request.rules,
        "find_links": request.find_links,
        "python": request.python,
        "backend": request.backend,
        "torch": request.torch,
        "no_torch": request.no_torch,
        "index_url": request.index_url,
        "extra_index_url": request.extra_index_url,
        "index_strategy": request.index_strategy,
        "cooldown": request.cooldown,
        "torch_index_url": request.torch_index_url,
        "profile": request.profile,
        "build_constraints": request.build_constraints,
        "pre": request.pre,
        "exclude_newer": request.exclude_newer,
        "community_wheels": request.community_wheels,
        "verify": request.verify,
        "skip_checks": request.skip_checks,
        "no_fallback": request.no_fallback,
        "project": request.project,
        "extras": request.extras,
        "dependency_groups": request.dependency_groups,
        "lock": request.lock,
        "python_mirror": request.python_mirror,
        "python_list": request.python_list,
        "python_dir": request.python_dir,
        "index_mirrors": [f"{prefix}={url}" for prefix, url in mirrors.items() if url],
    }
    return in_all_text(without_credentials, without_nulls(table))


def parse_request(fields: Fields) -> Request:
    """Reads a stored request. A key that an older release did not write gets its default."""
    return Request(
        requirements=fields.texts("requirements"),
        constraints=fields.texts("constraints"),
        overrides=fields.texts("overrides"),
        no_deps=fields.texts("no_deps"),
        add=fields.texts("add"),
        gpus=fields.texts("gpus"),
        groups=fields.texts("groups"),
        rules=fields.texts("rules"),
        find_links=fields.texts("find_links"),
        python=fields.optional("python", str),
        backend=fields.text("backend", "auto"),
        torch=fields.optional("torch", str),
        no_torch=fields.flag("no_torch"),
        index_url=fields.optional("index_url", str),
        extra_index_url=fields.texts("extra_index_url"),
        index_strategy=fields.optional("index_strategy", str),
        cooldown=fields.optional("cooldown", str),
        torch_index_url=fields.optional("torch_index_url", str),
        profile=fields.optional("profile", str),
        build_constraints=fields.texts("build_constraints"),
        pre=fields.flag("pre"),
        exclude_newer=fields.optional("exclude_newer", str),
        community_wheels=fields.flag("community_wheels"),
        verify=fields.texts("verify"),
        skip_checks=fields.texts("skip_checks"),
        no_fallback=fields.flag("no_fallback"),
        project=fields.optional("project", str),
        extras=fields.texts("extras"),
        dependency_groups=fields.texts("dependency_groups"),
        lock=fields.optional("lock", str),
        python_mirror=fields.optional("python_mirror", str),
        python_list=fields.optional("python_list", str),
        python_dir=fields.optional("python_dir", str),
        **parse_mirrors(fields.texts("index_mirrors")),
    )


def parse_mirrors(entries: Iterable[str]) -> dict[str, Any]:
    """Returns the two fields of a request that `index_mirrors` stands for: a list of PREFIX=URL."""
    pairs = (entry.partition("=") for entry in entries)
    mirrors = {prefix: url for prefix, _, url in pairs}
    return {"sole_torch_index": mirrors.pop(_EVERY_INDEX, None), "vendor_mirrors": mirrors}


def write_pending_request(request: Request) -> bytes:
    """Returns the file by which a first install that is killed remembers what it was for."""
    return wrap(dump_request(request), PENDING_REQUEST_FORMAT)


def read_pending_request(raw: bytes, where: object) -> Request:
    """Reads what `write_pending_request` wrote."""
    return parse_request(Fields(unwrap(raw, PENDING_REQUEST_FORMAT, where).data))
