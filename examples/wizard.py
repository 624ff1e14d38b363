"""A minimal setup wizard on the JSON stream. It never has to read the installer's sentences.

It shows the choices and the sizes, installs with a progress bar that Enter cancels, lists what
changed, and after a failure offers the installer's own remedies by number.

python examples/wizard.py [options for install.py]
"""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

INSTALL = Path(__file__).resolve().parent.parent / "install.py"
if sys.platform == "win32":
    CANCEL, FLAGS = signal.CTRL_BREAK_EVENT, subprocess.CREATE_NEW_PROCESS_GROUP
else:
    CANCEL, FLAGS = signal.SIGTERM, 0
# A wizard picks warnings by their id. This one's users cannot do anything about these.
HIDDEN_WARNINGS = {"cooldown", "retrying"}
Event = dict[str, Any]
typed_lines: queue.Queue[str] = queue.Queue()
input_has_ended = threading.Event()


def read_input() -> None:
    # Unbuffered, so that this thread holds no lock when the wizard exits.
    while line := os.read(0, 100):
        typed_lines.put(line.decode(errors="replace").strip())
    input_has_ended.set()


def run_installer(arguments: list[str], *, show_warnings: bool = True) -> Event:
    """Runs one command under a progress bar, and returns its result."""
    installer = subprocess.Popen(
        [sys.executable, str(INSTALL), "--json", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        creationflags=FLAGS,
    )
    # Ctrl-C cancels too: the installer rolls back, and its result says so.
    signal.signal(signal.SIGINT, lambda *_: installer.send_signal(CANCEL))
    title, event = "Starting", {}
    for line in installer.stdout or ():
        event = json.loads(line)
        if not typed_lines.empty() and event["event"] != "result":
            typed_lines.get()
            installer.send_signal(CANCEL)
        if event["event"] == "stage":
            title = event["message"]
        elif event["event"] == "warning" and show_warnings and event["id"] not in HIDDEN_WARNINGS:
            print(f"\rNote: {event['message']}")
        bar = "#" * round(30 * event["overall"])
        print(f"\r[{bar:30}] {status(title, event):44.44} (Enter cancels)", end="", flush=True)
    print()
    installer.wait()
    return event


def status(title: str, event: Event) -> str:
    if downloads := event.get("downloads"):
        return f"{downloads['done'] / 1e6:.0f} of {downloads['total'] / 1e6:.0f} MB"
    return "Finished" if event["event"] == "result" else str(event.get("detail", title))


def show_plan(plan: Event) -> None:
    for choice in plan["choices"]:
        if choice["available"]:
            print(f"  [{'x' if choice['selected'] else ' '}] --{choice['kind']} {choice['name']}")
    if sizes := plan["sizes"]:
        download, disk, free = (sizes[name] / 1e6 for name in ("download", "disk", "free"))
        print(f"It downloads {download:.0f} MB, and needs {disk:.0f} of {free:.0f} MB on disk.")


def chosen_action(error: Event) -> Event | None:
    """Shows a failure, and returns the remedy whose number the user types."""
    print(f"{error['message']}\n{error['fix']}")
    actions = {str(number): each for number, each in enumerate(error.get("actions", ()), 1)}
    for number, action in actions.items():
        print(f"  {number}. {action['title']}", flush=True)
    while actions and typed_lines.empty() and not input_has_ended.wait(0.1):
        pass
    return None if typed_lines.empty() else actions.get(typed_lines.get())


def main(options: list[str]) -> int:
    threading.Thread(target=read_input, daemon=True).start()
    result = run_installer(["plan", *options], show_warnings=False)
    if result["ok"]:
        show_plan(result)
    if result["exit"] != 130:
        result = run_installer(options)
    while result["error"]:
        action = chosen_action(result["error"])
        if action is None:
            return int(result["exit"])
        result = run_installer(action["arguments"])
    for change in result["changes"]:
        print(f"  {change['name']}: {change['from'] or 'new'} -> {change['to'] or 'removed'}")
    print(f"Ready: torch {result['torch']}")
    return 0


if __name__ == "__main__":
    if {"-h", "--help", "--version"}.intersection(sys.argv):
        sys.exit(subprocess.call([sys.executable, INSTALL, *sys.argv[1:]]))
    sys.exit(main(sys.argv[1:]))
