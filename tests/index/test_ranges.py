"""Large wheels come over several connections, and single files are read out of them."""

import random
import re
import shutil
import threading
import time

import pytest

from support import wheels
from support.world import damage, linux_only, posix_only, thorough, wait_until

MB = 1 << 20
BLOB = random.Random(0).randbytes(17 * MB)


def offer(world, blob=BLOB):
    files = {"big/__init__.py": "import big.part\n", "big/part.py": "X = 1\n", "big/blob": blob}
    return wheels.wheel(world.general, "big", files=files | {"big/table": blob[: 2 * MB]})


def is_piece(request):
    span = re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))
    return bool(span) and int(span[2]) - int(span[1]) > MB // 2


@pytest.fixture
def server(world):
    server = world.serve()
    server.size = offer(world).stat().st_size
    return server


def install(world, *more, blob=BLOB, **options):
    run = world.run("--no-torch", "-r", world.write("big.txt", "big"), *more, **options)
    if run.exit == 0:
        assert (world.site / "big/blob").read_bytes() == blob
        assert {path.suffix for path in world.cache.glob("partial/*")} <= {".lock"}
    return run


@pytest.mark.parametrize("has_hashes", [True, *thorough(False)])
def test_the_pieces_come_side_by_side_and_each_byte_once(world, server, has_hashes):
    together = threading.Barrier(5, timeout=30)
    server.hashes = has_hashes
    server.fault = lambda request: is_piece(request) and together.wait() is None
    run = install(world)
    assert not together.broken and together.n_waiting == 0
    assert "one connection" not in run.log and server.sent < server.size + MB
    done = [event["done"] for event in run.events if event.get("unit") == "bytes"]
    assert done == sorted(done) and done[-1] == server.size


def test_connections_that_are_cut_resume_at_their_last_byte(world, server):
    server.cut_after = MB + 1
    install(world)
    assert server.sent < server.size + MB


@pytest.mark.parametrize("outage", [503, *thorough(200)])
def test_a_later_run_resumes_after_an_outage_or_a_sign_in_page(world, server, outage):
    server.cut_after = MB

    def fails_halfway(request):
        is_for_wheel = request.command == "GET" and request.path.endswith(".whl")
        return is_for_wheel and server.sent > 8 * MB and request.answer(outage, b"<html>")

    server.fault = fails_halfway
    install(world, exit=5, env={"PIP_RETRIES": "0"})
    install(world, exit=5, env={"PIP_RETRIES": "0"})
    server.fault = lambda request: False
    install(world)
    assert server.sent < server.size + MB


@linux_only
def test_a_run_that_is_killed_on_a_line_that_keeps_dropping_is_resumed(world, server):
    """The line falls silent after twelve cuts, so that the kill catches no byte on its way."""
    cuts, server.cut_after = threading.Semaphore(12), MB
    server.fault = lambda request: (
        is_piece(request) and not cuts.acquire(blocking=False) and server.stopping.wait()
    )
    process = world.start("--no-torch", "-r", world.write("big.txt", "big"))
    wait_until(lambda: sum(p.stat().st_size for p in world.cache.glob("partial/*.?")) >= 12 * MB)
    process.kill(), process.communicate()
    server.fault = lambda request: False
    install(world)
    assert server.size <= server.sent < 1.2 * server.size


@pytest.mark.thorough
def test_pieces_of_a_file_that_was_replaced_are_not_used(world, server):
    server.hashes, server.cut_after = False, MB
    server.fault = lambda request: server.sent > 8 * MB and request.answer(503)
    install(world, exit=5, env={"PIP_RETRIES": "0"})
    server.fault = lambda request: False
    offer(world, BLOB[::-1])
    install(world, blob=BLOB[::-1])


@pytest.mark.parametrize("status", [None, 403, *thorough(400, 416, 429, 503)])
def test_a_server_without_ranges_or_against_them_gets_one_connection(world, server, status):
    server.ranges = False
    whole = []
    server.fault = lambda request: (
        status and request.answer(status)
        if "Range" in request.headers
        else whole.append(request.path)
    )
    install(world)
    assert sum(path.endswith(".whl") for path in whole) == 1


@pytest.mark.parametrize("status", [429, *thorough(403)])
def test_a_server_that_allows_one_connection_at_a_time(world, server, status):
    line = threading.Lock()

    def one_at_a_time(request):
        if not is_piece(request):
            return False
        if not line.acquire(timeout=0.02):
            return request.answer(status)
        time.sleep(0.05)
        request.send_file(next(world.general.glob("big-*")))
        line.release()
        return True

    server.fault = one_at_a_time
    install(world)
    assert server.sent < server.size + MB


def test_pieces_that_do_not_add_up_are_not_installed(world, server):
    wrong = offer(world, BLOB[::-1]).rename(world.root / "wrong.whl")
    offer(world)
    server.fault = lambda request: is_piece(request) and not request.send_file(wrong)
    assert "do not add up" in install(world).log


@pytest.fixture
def uncached(world, server):
    """`big` is installed, and the cache has lost it."""
    install(world)
    world.run("clean")
    server.sent = 0
    return world


def test_single_files_are_repaired_by_reading_just_them(uncached, server):
    before = uncached.tree()
    (uncached.site / "big/table").unlink()
    damage(uncached.site / "big/part.py", b"X")
    assert uncached.run()["changed"] == ["big"]
    assert server.sent < 2 * MB + 0.03 * server.size
    assert uncached.tree() == before and uncached.run("check", "--deep")["problems"] == []


@pytest.mark.thorough
@posix_only
def test_a_failed_run_takes_the_single_files_out_again(uncached):
    damage(uncached.site / "big/part.py", b"X")
    before = uncached.tree()
    uncached.run("--verify", "false", exit=7)
    assert uncached.tree() == before


def test_a_single_file_with_another_hash_is_not_used(uncached, server):
    wrong = offer(uncached, BLOB[::-1]).rename(uncached.root / "wrong.whl")
    offer(uncached)
    server.fault = lambda request: "Range" in request.headers and not request.send_file(wrong)
    (uncached.site / "big/table").unlink()
    uncached.run()
    assert (uncached.site / "big/table").read_bytes() == BLOB[: 2 * MB]


@pytest.mark.thorough
def test_too_many_bytes_of_single_files_bring_the_wheel_into_the_cache(world, server):
    blob = BLOB * 2
    offer(world, blob)
    install(world, blob=blob)
    world.run("clean")
    (world.site / "big/blob").unlink()
    world.run()
    server.stop()
    install(world, "--offline", "--reset", "--venv", world.root / "second", blob=blob)
    assert next(world.root.glob("second/**/big/blob")).read_bytes() == blob


@pytest.mark.parametrize("lack", ["manifest", *thorough("ranges", "all files")])
def test_a_wheel_is_fetched_whole_where_single_files_cannot_be_read(uncached, server, lack):
    before = uncached.tree()
    (uncached.site / "big/part.py").unlink()
    server.ranges = lack != "ranges"
    if lack == "manifest":
        (uncached.venv / ".studio/files.jsonl").unlink()
    if lack == "all files":
        shutil.rmtree(next(uncached.site.glob("big-*")))
    uncached.run()
    assert server.sent >= server.size and uncached.tree() == before


@pytest.mark.thorough
def test_no_connection_asks_again_before_retry_after_has_passed(world, server):
    """The server refuses whoever comes back early, so each would make one more request."""
    asked, together = [], threading.Barrier(5, timeout=30)

    def busy_for_a_second(request):
        if not is_piece(request):
            return False
        asked.append(time.monotonic())
        if len(asked) > 5:
            return time.monotonic() < asked[4] + 1 and request.answer(429)
        together.wait()
        if request.headers["Range"].startswith("bytes=0-"):
            return request.answer(429, Retry_After=1)
        time.sleep(0.3)
        return False

    server.fault = busy_for_a_second
    install(world)
    assert len(asked) == 6


def test_head_is_never_asked_and_a_plan_reads_only_the_metadata(world, server):
    world.run("plan", "--no-torch", "-r", world.write("big.txt", "big"))
    assert server.sent < MB and {method for method, _ in server.requests} == {"GET"}


@pytest.mark.parametrize("status", [403, *thorough(400, 500)])
def test_a_cut_download_starts_afresh_where_ranges_are_refused(world, server, status):
    def cuts_once(request):
        if "Range" in request.headers:
            return request.answer(status)
        server.cut_after = MB if not server.sent else None
        return False

    server.fault = cuts_once
    assert "Starting afresh" in install(world, env={"PIP_RETRIES": "1"}).log


def test_a_download_without_a_hash_is_not_kept_if_it_is_damaged(world, server):
    server.hashes = False
    data = next(world.general.glob("big-*")).read_bytes()
    damaged = world.write("damaged.whl", data[:9000] + bytes(100) + data[9100:])
    server.fault = lambda request: ".whl" in request.path and not request.send_file(damaged)
    assert "arrived damaged" in install(world, exit=5, env={"PIP_RETRIES": "0"}).error
    server.fault = lambda request: False
    install(world)


@pytest.mark.thorough
def test_a_file_without_a_hash_is_fetched_again_only_once_it_was_rebuilt(world, server):
    server.hashes = False
    install(world)
    shutil.rmtree(world.venv)
    install(world)
    assert server.sent < server.size + MB
    shutil.rmtree(world.venv)
    offer(world, BLOB[::-1])
    install(world, blob=BLOB[::-1])
