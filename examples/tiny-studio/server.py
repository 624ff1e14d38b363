"""Serves the page, and streams the news of each fine-tune to it."""

import contextlib
import threading
from functools import partial
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import tuning

ADDRESS = ("127.0.0.1", 7860)
_OWN_ORIGINS = [f"http://{host}:{ADDRESS[1]}" for host in (ADDRESS[0], "localhost")]
_MOST_BYTES = 100_000
_one_at_a_time = threading.Lock()


class Handler(SimpleHTTPRequestHandler):
    """Answers GET with the built page, and POST with a fine-tune on the text that it brings."""

    def do_POST(self) -> None:
        """Trains, unless the request comes from a page of another site."""
        size = self.headers.get("Content-Length", "")
        if self.headers.get("Origin") not in _OWN_ORIGINS:
            self.send_error(HTTPStatus.FORBIDDEN)
        elif not size.isdecimal() or int(size) > _MOST_BYTES:
            self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        else:
            text = self.rfile.read(int(size)).decode(errors="replace")
            self.send_response(HTTPStatus.OK)
            self.end_headers()
            with _one_at_a_time:
                for line in tuning.tune_on(text):
                    self.wfile.write(f"{line}\n".encode())


if __name__ == "__main__":
    handler = partial(Handler, directory=str(tuning.FOLDER / "ui/public"))
    with ThreadingHTTPServer(ADDRESS, handler) as server, contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()
