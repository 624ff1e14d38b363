"""Waits for a studio's address to answer. As a script, it then opens the browser there.

    python address_watcher.py URL PID

The script gives up when the process PID has ended. It uses only the standard library.
"""

import http.client
import os
import ssl
import sys
import time
import urllib.error
import urllib.request
import webbrowser
from collections.abc import Callable


def answers(url: str) -> bool:
    """Whether a web server is serving at an address. No proxy is asked."""
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler())
    try:
        with opener.open(url, timeout=5) as response:
            # A server that is still loading says that it is unavailable.
            return response.status not in (502, 503)
    except urllib.error.URLError as error:
        # A studio's own certificate is for the browser to judge.
        return isinstance(error.reason, ssl.SSLCertVerificationError)
    except (OSError, ValueError, http.client.HTTPException):
        return False


def when_it_answers(url: str, is_running: Callable[[], bool], act: Callable[[str], object]) -> None:
    """Calls `act` with the address once that answers, unless the program ends first."""
    while is_running():
        if answers(url):
            act(url)
            return
        time.sleep(0.2)


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


if __name__ == "__main__":
    # Without a terminal, `webbrowser` does not choose a text browser, which nobody would see.
    os.environ.pop("TERM", None)
    when_it_answers(sys.argv[1], lambda: _exists(int(sys.argv[2])), webbrowser.open)
