"""The bar follows the clock, whatever share of the time each stage takes."""

import pytest

from studio_installer.report.time_left import TimeLeft


@pytest.mark.parametrize("bytes_per_second", [1e6, 1e7, 1e8])
def test_the_fraction_stays_near_the_share_of_the_time_that_has_passed(bytes_per_second):
    size, time_left, seen = 3e9, TimeLeft(0), {}
    download = int(size / bytes_per_second)
    total = download + 21
    time_left.begin("stage", 0)
    time_left.expect("stage", 0, 0)
    time_left.transfers.expect(int(size), 0)
    stages = {download: "probe", download + 4: "verify", download + 20: "commit"}
    for second in range(1, total):
        time_left.transfers.note("torch", int(min(size, second * bytes_per_second)))
        if second in stages:
            time_left.begin(stages[second], second)
        seen[second] = time_left.fraction(second)
    assert max(abs(fraction - second / total) for second, fraction in seen.items()) < 0.06


def test_an_overdue_stage_keeps_the_bar_moving_but_short_of_its_end():
    time_left = TimeLeft(0)
    time_left.begin("verify", 0)
    fractions = [time_left.fraction(second) for second in range(1, 30)]
    assert fractions == sorted(set(fractions)) and time_left.fraction(10_000) < 1
