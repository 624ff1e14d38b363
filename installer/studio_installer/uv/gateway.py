"""Serves a catalog to uv as its only index, on a loopback port.

uv then never sees a credential, and the installer makes every request to a real index, with its own
retries and error messages. If no source needs the network, the catalog is written as a page of
links on disk and no port is opened.
"""

import contextlib
import html
import json
import os
import shutil
import socketserver
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from studio_installer.index import Catalog
from studio_installer.model.errors import UnresolvableError
from studio_installer.model.metadata import for_resolver
from studio_installer.model.packages import PackageFile
from studio_installer.model.requirements import Requirement
from studio_installer.model.tables import Tables
from studio_installer.model.urls import host_of
from studio_installer.util.run import Run
from studio_installer.uv import messages
from studio_installer.uv.command import run_uv
from studio_installer.uv.failures import resolution_error
from studio_installer.uv.stubs import stub_name, write_stub

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
Describe = Callable[[PackageFile], bytes]
"""A function that returns the METADATA of an sdist."""


class View(NamedTuple):
    """Where a child process finds the catalog: at an index URL, or else on a page of links."""

    index_url: str | None
    links_url: str | None
    errors: list[Exception]
    """The errors raised while serving the catalog. They are the real cause if the child fails."""


@contextlib.contextmanager
def serve(catalog: Catalog, run: Run, describe: Describe | None = None) -> Iterator[View]:
    """Serves a catalog to child processes for the duration of the `with` block.

    With `describe`, each sdist is served as a metadata-only wheel, so that uv builds nothing.
    """
    if not catalog.needs_network:
        files = [file for name in sorted(catalog.names()) for file in catalog.files(name)]
        if describe is None or all(file.is_wheel for file in files):
            yield View(None, _links_page(files, catalog, run.new_folder()), [])
            return
    with _Server(catalog, describe, run) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            _, port, *_ = server.server_address
            yield View(f"http://127.0.0.1:{port}/{server.token}/", None, server.errors)
        finally:
            server.shutdown()


def run_with_catalog(
    arguments: Sequence[str | Path],
    catalog: Catalog,
    tables: Tables,
    run: Run,
    *,
    cwd: Path,
    requirements: Iterable[Requirement] = (),
    variables: Mapping[str, str] | None = None,
    describe: Describe | None = None,
) -> None:
    """Runs uv with the catalog as its only index. An error lists the `requirements` at fault.

    After a conflict it admits withheld releases and tries again. Once uv succeeds, the releases
    that were not needed are withheld again.
    """
    attempt = partial(
        _run_once, arguments, catalog, tables, run, cwd, list(requirements), variables, describe
    )
    reserve = catalog.reserve
    admitted: set[str] = set()
    while True:
        try:
            attempt()
            break
        except UnresolvableError as error:
            more = [] if error.is_build else catalog.admit_more(error.packages)
            admitted.update(more)
            if not more:
                for name in admitted:
                    reserve.admit_exactly(name, 0)
                raise
    if len(admitted) <= 1:
        return
    for name in sorted(admitted):
        count = reserve.admitted(name)
        reserve.admit_exactly(name, 0)
        try:
            attempt()
        except UnresolvableError:
            reserve.admit_exactly(name, count)


def _run_once(
    arguments: Sequence[str | Path],
    catalog: Catalog,
    tables: Tables,
    run: Run,
    cwd: Path,
    requirements: Sequence[Requirement],
    variables: Mapping[str, str] | None,
    describe: Describe | None,
) -> None:
    env = {**catalog.index.child_variables(), **(variables or {})}
    options = []
    with serve(catalog, run, describe) as view:
        # A variable, unlike an argument, hides the URL from the machine's other users.
        if view.index_url:
            env["UV_DEFAULT_INDEX"] = view.index_url
            # One request can span a slow download, for which the installer has its own timeout.
            env.update(UV_HTTP_TIMEOUT="86400", UV_CONCURRENT_DOWNLOADS="12")
            if catalog.index.offline:
                # --offline would block the gateway too. As a proxy, it refuses all other hosts.
                env |= dict.fromkeys(_PROXY_VARIABLES, f"http://{host_of(view.index_url)}")
        elif view.links_url:
            env["UV_FIND_LINKS"] = view.links_url
            options += ["--no-index", "--offline"] if catalog.index.offline else ["--no-index"]
        status, output = run_uv(run, [*arguments, *options], cwd=cwd, variables=env)
    if status == 0:
        return
    if not view.errors:
        raise resolution_error(output, catalog, requirements, tables)
    error = view.errors[0]
    if isinstance(error, UnresolvableError):
        # uv knows which packages needed the one that could not be built.
        error.packages |= messages.packages_named(output)
    raise error


def _links_page(files: Iterable[PackageFile], catalog: Catalog, folder: Path) -> str:
    anchors = []
    for file in files:
        stored = catalog.index.stored_path(file)
        url = stored.as_uri() if stored else file.url
        yanked = " data-yanked" if file.yanked else ""
        if url.startswith("file:"):
            anchors.append(f'<a href="{html.escape(url)}"{yanked}></a>\n')
    page = folder / "links.html"
    page.write_text("".join(anchors), "utf-8")
    # uv splits UV_FIND_LINKS at commas.
    return page.as_uri().replace(",", "%2C")


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, catalog: Catalog, describe: Describe | None, run: Run) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.catalog, self.describe, self.run = catalog, describe, run
        self.token = os.urandom(16).hex()
        self.errors: list[Exception] = []

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Ignores connection errors, since uv drops the requests that it no longer needs."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_HEAD(self) -> None:
        # Refusing HEAD stops uv from making range requests and from prefetching stubs.
        self._answer(405)

    def do_GET(self) -> None:
        token, _, rest = self.path.strip("/").partition("/")
        name, _, filename = map(unquote, rest.partition("/"))
        if token != self.server.token:
            return self._answer(404)
        try:
            content = self._content(name, filename)
        except Exception as error:
            self.server.errors.append(error)
            # uv does not retry a 400, and the installer has retried already.
            return self._answer(400)
        if content is None:
            return self._answer(404)
        if isinstance(content, bytes):
            return self._answer(200, content)
        self._answer(200, length=content.stat().st_size)
        with open(content, "rb") as data:
            return shutil.copyfileobj(data, self.wfile)

    def _content(self, name: str, filename: str) -> bytes | Path | None:
        """Returns a project's page, a wheel's metadata or a file's path. None means not found."""
        catalog, describe = self.server.catalog, self.server.describe
        files = {
            file.filename if file.is_wheel or not describe else stub_name(name, file.version): file
            for file in catalog.files(name)
        }
        if not filename:
            return _project_page(name, files) if files else None
        file = files.get(filename.removesuffix(".metadata"))
        if file is None:
            return None
        if filename.endswith(".metadata"):
            return catalog.metadata(file)
        if describe and not file.is_wheel:
            metadata = for_resolver(describe(file), name, file.version)
            return write_stub(name, file.version, metadata, self.server.run.new_folder())
        path, _ = catalog.index.fetch(file)
        return path

    def _answer(self, status: int, body: bytes = b"", length: int | None = None) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
        self.send_header("Content-Length", str(len(body) if length is None else length))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)


def _project_page(name: str, files: Mapping[str, PackageFile]) -> bytes:
    entries: list[dict[str, object]] = [
        {
            "filename": filename,
            "url": quote(filename),
            "hashes": {},
            "requires-python": file.requires_python,
            "yanked": file.yanked,
            "core-metadata": file.is_wheel,
        }
        for filename, file in files.items()
    ]
    return json.dumps({"meta": {"api-version": "1.0"}, "name": name, "files": entries}).encode()
