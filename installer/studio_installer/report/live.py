"""Progress bars: one for the run, and one for each download under way."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.text import Text

from studio_installer.model.wording import human_size
from studio_installer.report.events import Event


class LiveProgress:
    """The bars, drawn by rich on stderr."""

    def __init__(self) -> None:
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[amount]}", markup=False),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            refresh_per_second=5,
        )
        self._run = self._progress.add_task("", total=1.0, amount="")
        self._downloads: dict[str, TaskID] = {}
        self._progress.start()

    def show(self, event: Event) -> None:
        """Updates the bars from a stage or progress event."""
        overall, name = event["overall"], event["name"]
        self._progress.update(self._run, completed=overall, amount=f"{overall:.0%}")
        if event["event"] == "stage":
            self._progress.update(self._run, description=event["message"])
        elif name.startswith("building "):
            self._progress.update(self._run, description=f"{name.capitalize()} ({event['done']}%)")
        elif event["unit"] == "bytes":
            done, total = event["done"], event["total"]
            if name not in self._downloads:
                self._downloads[name] = self._progress.add_task(f"  {name}", amount="")
            amount = human_size(done) + (f" of {human_size(total)}" if total else "")
            self._progress.update(self._downloads[name], completed=done, total=total, amount=amount)
            if done == total:
                self._progress.remove_task(self._downloads.pop(name))

    def print(self, text: str) -> None:
        """Prints a line above the bars."""
        self._progress.console.print(Text.from_ansi(text), soft_wrap=True)

    def stop(self) -> None:
        """Takes the bars off the screen."""
        self._progress.stop()
