"""For the benchmark: a loopback index on a limited line, and synthetic wheels."""

import io
import math
import re
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, unquote

from studio_installer.index import metadata_of_local_wheel
from studio_installer.util.hashes import record_hash_of, sha256_of

FILES_IN_A_PACKAGE = 388


class _Line:
    """Lets bytes pass at a rate, however many threads send them."""

    def __init__(self, bytes_per_second: float) -> None:
        self._rate = bytes_per_second
        self._free_at, self._lock = 0.0, threading.Lock()

    def take(self, size: int) -> None:
        with self._lock:
            # A little slack, or each oversleep would be lost to the line for good.
            self._free_at = due = max(self._free_at, time.monotonic() - 0.05) + size / self._rate
        time.sleep(max(0.0, due - time.monotonic()))


class LimitedIndex(ThreadingHTTPServer):
    """Serves a folder with hashes, metadata files and ranges. Its limits are in bytes a second."""

    request_queue_size = 128

    def __init__(self, folder: Path, *, shared: float = math.inf, each: float = math.inf) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/simple"
        self.folder = folder
        self.hashes = {path.name: sha256_of(path) for path in folder.glob("*.whl")}
        self.line, self.each = _Line(shared), each
        self.sent: list[int] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def limit(self, shared: float) -> None:
        """Changes the speed that all connections share."""
        self.line = _Line(shared)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client may hang up."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: LimitedIndex

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def setup(self) -> None:
        super().setup()
        self._line = _Line(self.server.each)

    def do_GET(self) -> None:
        name = unquote(self.path).strip("/").rpartition("/")[2]
        path = self.server.folder / name.removesuffix(".metadata")
        if name.endswith(".metadata"):
            self._send(io.BytesIO(metadata_of_local_wheel(path)), "text/plain")
        elif name.endswith(".whl"):
            with open(path, "rb") as wheel:
                self._send(wheel, "application/octet-stream")
        else:
            self._send(io.BytesIO(self._listing(name).encode()), "text/html")

    def _listing(self, project: str) -> str:
        return "".join(
            f'<a href="/{quote(file)}#sha256={sha256}" data-core-metadata="true">{file}</a>'
            for file, sha256 in self.server.hashes.items()
            if file.lower().startswith(project.replace("-", "_") + "-")
        )

    def _send(self, body: BinaryIO, kind: str) -> None:
        size = body.seek(0, io.SEEK_END)
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, end = (int(span[1]), min(int(span[2] or size) + 1, size)) if span else (0, size)
        self.send_response(206 if span else 200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(end - start))
        self.send_header("Accept-Ranges", "bytes")
        if self.path.endswith(".whl"):
            self.send_header("Cache-Control", "max-age=365000000, immutable, public")
        if span:
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{size}")
        self.end_headers()
        body.seek(start)
        while self.command == "GET" and (chunk := body.read(min(1 << 17, end - body.tell()))):
            self._line.take(len(chunk))
            self.server.line.take(len(chunk))
            self.server.sent.append(self.wfile.write(chunk))

    do_HEAD = do_GET


def synthetic_wheels(folder: Path, count: int) -> list[str]:
    """67 of them have as many files as the default stack."""
    names = [f"package{number}" for number in range(count)]
    if not folder.exists():
        folder.mkdir()
        for name in names:
            info = f"{name}-1.dist-info"
            files = {
                f"{name}/part{n // 10}/module{n}.py": f"N = '{name} {n}'\n"
                for n in range(FILES_IN_A_PACKAGE)
            }
            files[f"{name}/__init__.py"] = ""
            files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n"
            files[f"{info}/WHEEL"] = (
                "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
            )
            rows = [
                f"{path},sha256={record_hash_of(text.encode())},{len(text)}\n"
                for path, text in files.items()
            ]
            files[f"{info}/RECORD"] = "".join(rows) + f"{info}/RECORD,,\n"
            with zipfile.ZipFile(folder / f"{name}-1-py3-none-any.whl", "w") as wheel:
                for path, text in files.items():
                    wheel.writestr(path, text)
    return names
