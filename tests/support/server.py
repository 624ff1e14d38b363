"""A loopback package index over a folder, with faults that a test switches on."""

import contextlib
import hashlib
import re
import socketserver
import threading
import time
from http.server import BaseHTTPRequestHandler
from urllib.parse import quote, unquote, urlsplit


class Index(socketserver.ThreadingTCPServer):
    """`/a/b/NAME/` lists the files of NAME in the folder `a/b`."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, root, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.root, self.scheme = root, "https" if tls else "http"
        self.requests, self.sent = [], 0
        self.ranges = self.hashes = True
        self.cut_after = None
        self.delay = 0
        self.day_of = None
        """Returns the day on which a package's release was uploaded."""
        self.time_of = None
        """Returns the moment at which a file was uploaded, where the day is too coarse."""
        self.fault = lambda request: False
        """Returns True if it has answered."""
        self.stopping = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def host(self):
        return f"127.0.0.1:{self.server_address[1]}"

    @property
    def url(self):
        return f"{self.scheme}://{self.host}"

    def stop(self):
        if not self.stopping.is_set():
            self.stopping.set()
            self.shutdown()
            self.server_close()

    def handle_error(self, request, client_address):
        pass


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {
            "Content-Length": len(body),
            "Content-Type": "text/html",
            **{k.replace("_", "-"): v for k, v in headers.items()},
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
        return True

    @property
    def is_download(self):
        """Not a look at a wheel's metadata."""
        return (
            self.command == "GET"
            and self.path.endswith(".whl")
            and not re.search(r"-\d", self.headers.get("Range", ""))
        )

    def do_GET(self):
        self.server.requests.append((self.command, self.path))
        if self.server.fault(self):
            return
        path = self.server.root / unquote(urlsplit(self.path).path).strip("/")
        if path.is_file():
            self.send_file(path)
            return
        prefix = path.name.replace("-", "_") + "-"
        files = sorted(path.parent.glob(f"{prefix}[0-9]*")) if path.parent.is_dir() else []
        links = "".join(
            f'<a href="../{quote(file.name)}{self.fragment(file)}"{self.time(file)}>'
            f"{file.name}</a>\n"
            for file in files
        )
        self.answer(200 if files else 404, links.encode())

    do_HEAD = do_GET

    def time(self, file):
        if self.server.time_of:
            return f' data-upload-time="{self.server.time_of(file)}"'
        day = self.server.day_of and self.server.day_of(*file.name.split("-")[:2])
        return f' data-upload-time="{day}T12:00:00Z"' if day else ""

    def fragment(self, file):
        return (
            f"#sha256={hashlib.sha256(file.read_bytes()).hexdigest()}" if self.server.hashes else ""
        )

    def send_file(self, path):
        size, tag = path.stat().st_size, f'"{path.stat().st_mtime_ns}"'
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        partial = span and self.server.ranges and self.headers.get("If-Range", tag) == tag
        start, end = (int(span[1]), min(int(span[2] or size) + 1, size)) if partial else (0, size)
        if start >= size:
            self.answer(416)
            return
        headers = {"ETag": tag, **({"Accept_Ranges": "bytes"} if self.server.ranges else {})}
        headers |= {"Content_Range": f"bytes {start}-{end - 1}/{size}"} if partial else {}
        self.answer(
            206 if partial else 200,
            Content_Length=end - start,
            Content_Type="application/zip",
            **headers,
        )
        if self.command == "HEAD":
            return
        left = min(end - start, self.server.cut_after or size)
        with open(path, "rb") as file, contextlib.suppress(OSError):
            file.seek(start)
            while left and not self.server.stopping.is_set():
                chunk = file.read(min(left, 1 << 16))
                self.wfile.write(chunk)
                left -= len(chunk)
                self.server.sent += len(chunk)
                time.sleep(self.server.delay)
