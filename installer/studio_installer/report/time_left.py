"""Estimates how long a run will still take, so that its progress bar follows the clock."""

from collections.abc import Mapping

# The seconds that each stage takes for the default stack, until the run knows better.
_USUAL_SECONDS: Mapping[str, float] = {
    "bootstrap": 4.0,
    "recover": 0.5,
    "detect": 0.3,
    "inspect": 0.5,
    "select": 0.5,
    "resolve": 4.0,
    "stage": 60.0,
    "publish": 0.5,
    "tools": 0.0,
    "step": 0.0,
    "probe": 4.0,
    "verify": 16.0,
    "commit": 1.0,
}
_DOWNLOADING = ("stage", "tools")
_USUAL_BYTES_PER_SECOND = 8e6
# A stage that is overdue is assumed to need this share of the time since its estimate once more.
_OVERDUE_SHARE = 0.3
_ALMOST_DONE = 0.99


class Transfers:
    """Adds up the downloads of a run. Times are in seconds, on any clock."""

    def __init__(self) -> None:
        self._done_by_file: dict[str, int] = {}
        self._expected = 0
        self._started = 0.0

    def expect(self, size: int, now: float) -> None:
        """Starts counting a new set of downloads."""
        self._done_by_file, self._expected, self._started = {}, size, now

    def note(self, name: str, done: int) -> None:
        """Records how much of one file has arrived."""
        if self._expected:
            self._done_by_file[name] = done

    @property
    def done(self) -> int:
        """The bytes that have arrived."""
        return sum(self._done_by_file.values())

    @property
    def total(self) -> int:
        """The bytes that are expected. It grows if a server did not announce a size."""
        return max(self._expected, self.done)

    def speed(self, now: float) -> float:
        """Returns the average bytes per second, or 0 before there is one."""
        return self.done / (now - self._started) if now > self._started else 0.0

    def seconds_left(self, now: float) -> float:
        """Returns how long the rest will take. The first second counts as one of usual speed."""
        speed = (self.done + _USUAL_BYTES_PER_SECOND) / (now - self._started + 1)
        return (self.total - self.done) / speed


class TimeLeft:
    """Turns estimates for the stages into a fraction that never falls."""

    def __init__(self, now: float) -> None:
        self.transfers = Transfers()
        self._seconds = dict(_USUAL_SECONDS)
        self._stage = "detect"
        self._estimated_at = self._updated_at = now
        self._fraction = 0.0

    def begin(self, stage: str, now: float) -> None:
        """Notes that a stage begins."""
        self.fraction(now)
        self._stage, self._estimated_at = stage, now

    def expect(self, stage: str, seconds: float, now: float) -> None:
        """Notes how long a stage will take from now on, or from its start, without downloads."""
        self.fraction(now)
        self._seconds[stage] = seconds
        if stage == self._stage:
            self._estimated_at = now

    def reach(self, fraction: float) -> None:
        """Moves on to a fraction that is known from elsewhere, unless it has been passed."""
        self._fraction = max(self._fraction, fraction)

    def fraction(self, now: float) -> float:
        """Returns the progress. The rest of the bar is spread evenly over the time that is left."""
        passed = now - self._updated_at
        self._updated_at = now
        if passed > 0:
            self._fraction += (1 - self._fraction) * passed / (passed + self._seconds_left(now))
        return min(self._fraction, _ALMOST_DONE)

    def _seconds_left(self, now: float) -> float:
        stages = list(self._seconds)
        later = stages[stages.index(self._stage) + 1 :]
        downloading = self.transfers.seconds_left(now) if self._stage in _DOWNLOADING else 0.0
        if downloading:
            # The stage's own estimate starts to run down only when the last file has arrived.
            self._estimated_at = now
        spent = now - self._estimated_at
        current = max(self._seconds[self._stage] - spent, _OVERDUE_SHARE * spent)
        return downloading + current + sum(self._seconds[stage] for stage in later)
