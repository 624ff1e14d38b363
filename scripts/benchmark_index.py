"""For the benchmark: a loopback index on a limited line, and synthetic wheels."""

import base64
import hashlib
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

BYTES_PER_SECOND = 100e6 / 8
FILES_IN_A_PACKAGE = 388


class LimitedIndex(ThreadingHTTPServer):
    """All connections share the line. It serves hashes and metadata files."""

    request_queue_size = 128

    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/simple"
        self.folder = folder
        self.hashes = {
            path.name: hashlib.sha256(path.read_bytes()).hexdigest()
            for path in folder.glob("*.whl")
        }
        self._free_at, self._lock = 0.0, threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def take_line(self, size: int) -> None:
        with self._lock:
            # A little slack, or each oversleep would be lost to the line for good.
            self._free_at = due = (
                max(self._free_at, time.monotonic() - 0.05) + size / BYTES_PER_SECOND
            )
        time.sleep(max(0.0, due - time.monotonic()))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: LimitedIndex

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        name = unquote(self.path).strip("/").rpartition("/")[2]
        path, kind = self.server.folder / name.removesuffix(".metadata"), "application/octet-stream"
        if name.endswith(".metadata"):
            with zipfile.ZipFile(path) as wheel:
                body = wheel.read(
                    min((n for n in wheel.namelist() if n.endswith(".dist-info/METADATA")), key=len)
                )
        elif name.endswith(".whl"):
            body = path.read_bytes() if self.command == "GET" else b""
        else:
            files = [
                file
                for file in self.server.hashes
                if file.lower().startswith(name.replace("-", "_") + "-")
            ]
            links = (
                f'<a href="/{quote(f)}#sha256={self.server.hashes[f]}" '
                f'data-core-metadata="true">{f}</a>'
                for f in files
            )
            body, kind = "".join(links).encode(), "text/html"
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header(
            "Content-Length", str(path.stat().st_size if name.endswith(".whl") else len(body))
        )
        self.end_headers()
        for start in range(0, len(body) if self.command == "GET" else 0, 1 << 17):
            self.server.take_line(len(chunk := body[start : start + (1 << 17)]))
            self.wfile.write(chunk)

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
            rows = [f"{path},sha256={_digest(text)},{len(text)}\n" for path, text in files.items()]
            files[f"{info}/RECORD"] = "".join(rows) + f"{info}/RECORD,,\n"
            with zipfile.ZipFile(folder / f"{name}-1-py3-none-any.whl", "w") as wheel:
                for path, text in files.items():
                    wheel.writestr(path, text)
    return names


def _digest(text: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=").decode()
