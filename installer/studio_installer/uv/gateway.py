"""Shows a catalog to uv as its only index.

uv then never sees a credential, and every request to a real server is ours, with our retries and
our diagnosis. Where no source needs a network, the catalog is a page on disk and no port is opened.
"""

import contextlib
import html
import json
import os
import shutil
import socketserver
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from studio_installer.index.catalog import Catalog
from studio_installer.model.packages import PackageFile


class View(NamedTuple):
    variables: dict[str, str]
    arguments: tuple[str, ...]
    errors: list[Exception]


@contextlib.contextmanager
def serve(catalog: Catalog) -> Iterator[View]:
    if not catalog.needs_network:
        yield View({"UV_FIND_LINKS": _links_page(catalog)}, ("--no-index",), [])
        return
    with _Server(catalog) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            # In a variable, the address is hidden from the machine's other users.
            url = f"http://127.0.0.1:{server.server_address[1]}/{server.token}/"
            yield View({"UV_DEFAULT_INDEX": url}, (), server.errors)
        finally:
            server.shutdown()


def _links_page(catalog: Catalog) -> str:
    store, anchors = catalog.sources.store, []
    for name in sorted(catalog.names()):
        for file in catalog.files(name):
            url = (
                store.path(file.sha256 or "", file.filename).as_uri()
                if store.holds(file)
                else file.url
            )
            if url.startswith("file:"):
                anchors.append(f'<a href="{html.escape(url)}"{" data-yanked" * file.yanked}></a>\n')
    page = catalog.sources.run.new_folder() / "links.html"
    page.write_text("".join(anchors), "utf-8")
    return page.as_uri().replace(",", "%2C")


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, catalog: Catalog) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.catalog = catalog
        self.token = os.urandom(16).hex()
        self.errors: list[Exception] = []

    def handle_error(self, request: Any, client_address: Any) -> None:
        """uv hangs up on what it no longer needs."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        token, name, filename = (*map(unquote, self.path.strip("/").split("/")), "", "")[:3]
        if token != self.server.token:
            return self._answer(404)
        catalog = self.server.catalog
        try:
            files = catalog.files(name)
            file = next(
                (f for f in files if f.filename == filename.removesuffix(".metadata")), None
            )
            if file is None:
                body, path = _project_page(name, files), None
            elif filename.endswith(".metadata"):
                body, path = catalog.sources.metadata(file), None
            else:
                body, path = b"", catalog.sources.fetch(file)[0]
        except Exception as error:
            self.server.errors.append(error)
            # uv does not retry this one, and we have done so already.
            return self._answer(400)
        if not files or (filename and file is None):
            return self._answer(404)
        if path is None:
            return self._answer(200, body)
        self._answer(200, length=path.stat().st_size)
        with open(path, "rb") as data:
            return shutil.copyfileobj(data, self.wfile)

    def _answer(self, status: int, body: bytes = b"", length: int | None = None) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
        self.send_header("Content-Length", str(len(body) if length is None else length))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)


def _project_page(name: str, files: list[PackageFile]) -> bytes:
    entries: list[dict[str, object]] = [
        {
            "filename": file.filename,
            "url": quote(file.filename),
            "hashes": {},
            "requires-python": file.requires_python,
            "yanked": file.yanked,
            "core-metadata": file.is_wheel,
        }
        for file in files
    ]
    return json.dumps({"meta": {"api-version": "1.0"}, "name": name, "files": entries}).encode()
