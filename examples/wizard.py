"""A minimal setup wizard on the JSON stream: a progress bar, and Enter to cancel.

python examples/wizard.py [options for install.py]
"""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

INSTALL = Path(__file__).resolve().parent.parent / "install.py"
if sys.platform == "win32":
    CANCEL, FLAGS = signal.CTRL_BREAK_EVENT, subprocess.CREATE_NEW_PROCESS_GROUP
else:
    CANCEL, FLAGS = signal.SIGTERM, 0


def main(options: list[str]) -> int:
    command = [sys.executable, str(INSTALL), "--json", *options]
    installer = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, creationflags=FLAGS
    )

    def cancel_on_enter() -> None:
        # Unbuffered, so that this thread holds no lock when the wizard exits.
        if os.read(0, 1):
            installer.send_signal(CANCEL)

    # Ctrl-C cancels too: the installer rolls back, and its result says so.
    signal.signal(signal.SIGINT, lambda *_: installer.send_signal(CANCEL))
    threading.Thread(target=cancel_on_enter, daemon=True).start()
    title = "Starting"
    for line in installer.stdout or ():
        event = json.loads(line)
        if event["event"] == "stage":
            title = event["message"]
        elif event["event"] == "result":
            title = "Finished"
        elif event["event"] == "warning":
            print(f"\rNote: {event['message']}")
        bar = "#" * round(30 * event["overall"])
        print(f"\r[{bar:30}] {title:32} (Enter cancels)", end="", flush=True)
        if event["event"] == "result":
            error = event["error"]
            print(
                f"\n{error['message']}\n{error['fix']}"
                if error
                else f"\nReady: torch {event['torch']}"
            )
    return installer.wait()


if __name__ == "__main__":
    if {"-h", "--help", "--version"}.intersection(sys.argv):
        sys.exit(subprocess.call([sys.executable, INSTALL, *sys.argv[1:]]))
    sys.exit(main(sys.argv[1:]))
