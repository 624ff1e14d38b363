"""Progress bars: one for the run, and one for each download under way."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.text import Text

from studio_installer.model.wording import human_size
from studio_installer.report.events import Event

_ALL_DOWNLOADS = "all downloads"
_DESCRIPTION_WIDTH = 34


class LiveProgress:
    """The bars, drawn by rich on stderr."""

    def __init__(self) -> None:
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=None),
            TextColumn("{task.fields[amount]}", markup=False),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            refresh_per_second=5,
        )
        self._run = self._progress.add_task("", total=1.0, amount="")
        self._title = ""
        self._downloads: dict[str, TaskID] = {}
        self._progress.start()

    def show(self, event: Event) -> None:
        """Updates the bars from a stage or progress event."""
        overall, name = event["overall"], event["name"]
        if event["event"] == "stage":
            self._title = event["message"]
        detail = event.get("detail")
        description = detail[0].upper() + detail[1:] if detail else self._title
        if name.startswith("building "):
            description = f"{name.capitalize()} ({event['done']}%)"
        elif event.get("unit") == "bytes":
            self._show_download(name, event["done"], event["total"])
        self._progress.update(
            self._run,
            completed=overall,
            amount=f"{overall:.0%}",
            description=f"{description:{_DESCRIPTION_WIDTH}.{_DESCRIPTION_WIDTH}}",
        )
        if downloads := event.get("downloads"):
            speed = f" at {human_size(downloads['per_second'])}/s"
            self._show_download(_ALL_DOWNLOADS, downloads["done"], downloads["total"], speed)

    def _show_download(self, name: str, done: int, total: int | None, speed: str = "") -> None:
        if name not in self._downloads:
            self._downloads[name] = self._progress.add_task(f"  {name}", amount="")
        amount = human_size(done) + (f" of {human_size(total)}" if total else "") + speed
        self._progress.update(self._downloads[name], completed=done, total=total, amount=amount)
        if done == total:
            self._progress.remove_task(self._downloads.pop(name))

    def print(self, text: str) -> None:
        """Prints a line above the bars."""
        self._progress.console.print(Text.from_ansi(text), soft_wrap=True)

    def stop(self) -> None:
        """Takes the bars off the screen."""
        self._progress.stop()
