"""Sign-in pages, odd listings and headers, and answers that never end."""

import json
import ssl

import pytest

from studio_installer.index import http
from studio_installer.index.pages import listed_file, parse_page
from studio_installer.index.settings import settings_for
from studio_installer.model.inputs import Inputs
from studio_installer.model.request import Request
from studio_installer.util.files import files_below
from support import wheels
from support.world import linux_only, not_macos, thorough

JSON = "application/vnd.pypi.simple.v1+json"
ONE_TRY = {"PIP_RETRIES": "0"}
WHEEL = "one-1.0-py3-none-any.whl"
PAGE = "https://index.example/simple/one/"


@pytest.fixture
def server(world):
    wheels.wheel(world.general, "one")
    world.options = [*world.asking("one"), "--no-torch"]
    return world.serve()


def listing(**fields):
    return json.dumps({"files": [{"filename": WHEEL, "url": f"../{WHEEL}", **fields}]}).encode()


def files_on(body, kind="text/html"):
    return list(filter(None, map(listed_file, parse_page(body, kind, PAGE, "one"))))


@pytest.mark.parametrize(
    "fields",
    [
        {"size": "12"},
        {"size": -1},
        {"size": True},
        {"requires-python": 3},
        {"requires-python": ">=3.6.*,"},
        {"hashes": None},
        {"hashes": {"sha256": 5}},
    ],
    ids=str,
)
def test_a_field_that_cannot_be_right_is_passed_over(fields):
    assert files_on(listing(**fields), JSON) == files_on(listing(), JSON) != []


@pytest.mark.parametrize("body", [b"[" * 100_000, b"[]", b"{}", b'{"files": 1}', b"\xff", b""])
def test_json_that_is_no_listing_is_refused(body):
    with pytest.raises(ValueError):
        files_on(body, JSON)


@pytest.mark.parametrize(
    "noise",
    ["<![ if IE ]>", "<![x[", '<a href="//[bad/one-2.0.tar.gz">', '<a href="ftp://h/one-2.0.zip">'],
)
def test_broken_markup_hides_no_good_link(noise):
    [file] = files_on(f'{noise}<b></b><a href="{WHEEL}">x</a>'.encode())
    assert file.url == PAGE + WHEEL


@pytest.mark.parametrize(
    "body",
    [b"", b"<html><body></body></html>", b"<title>Links for One</title><form>refresh</form>"],
)
def test_a_project_without_files_is_no_sign_in_page(body):
    assert files_on(body) == []


SIGN_IN_PAGES = {
    "a form": lambda request: request.answer(200, b"<title>Guest Wi-Fi</title><form></form>"),
    "a script": lambda request: request.answer(200, b"<script>location='/login'</script>"),
    "a refresh": lambda request: request.answer(200, b'<meta http-equiv="Refresh" content="0">'),
    "plain words": lambda request: request.answer(200, b"This site is blocked."),
    "status 511": lambda request: request.answer(511),
    "a redirect": lambda request: (
        request.answer(200, b"<form></form>")
        if request.path == "/login"
        else request.answer(302, Location="/login")
    ),
}


@pytest.mark.parametrize("kind", SIGN_IN_PAGES)
def test_a_sign_in_page_is_no_missing_package(world, server, kind):
    server.fault = SIGN_IN_PAGES[kind]
    assert "sign-in page" in world.run(*world.options, exit=5, env=ONE_TRY).error


def test_an_upgrade_behind_a_sign_in_page_does_not_claim_that_nothing_is_new(world, server):
    world.run(*world.options)
    server.fault = SIGN_IN_PAGES["a form"]
    world.run("--upgrade", exit=5, env=ONE_TRY)


def test_an_index_that_answers_in_words_for_what_it_lacks_still_serves_the_rest(world, server):
    wheels.wheel(world.links, "two")
    server.fault = lambda request: "/two" in request.path and request.answer(200, b"Not found")
    assert {"one", "two"} <= world.run("plan", *world.options, "--add", "two")["packages"].keys()


@pytest.mark.parametrize(
    "location",
    [
        *("http://[", "file:///etc/"),
        *thorough("http://127.0.0.1:99999/", "http://127.0.0.1:x/", "http://", "\xff"),
    ],
)
def test_a_redirect_to_nowhere_is_the_servers_fault(world, server, location):
    server.fault = lambda request: request.answer(302, Location=location)
    world.run("plan", *world.options, exit=5, env=ONE_TRY)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        ("9" * 400, 120),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 0),
        ("Fri, 31 Dec 99999999999 23:59:59 GMT", None),
        ("-1", None),
        ("soon", None),
        ("", None),
    ],
)
def test_retry_after(header, seconds):
    assert http._retry_after(header) == seconds


def pouring(request, start, chunk, pause=0):
    request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + start)
    while not request.server.stopping.wait(pause):
        request.wfile.write(chunk)
        request.server.sent += len(chunk)


@pytest.mark.parametrize("told_by", ["the listing", "the server"])
def test_a_download_that_never_ends_is_stopped_and_not_kept(world, server, told_by):
    def endless(request):
        if request.path == "/simple/one/" and told_by == "the listing":
            return request.answer(200, listing(size=1000), Content_Type=JSON)
        return request.is_download and pouring(request, b"PK", bytes(1 << 16))

    server.fault = endless
    assert "does not end" in world.run(*world.options, exit=5).error
    assert server.sent < 30_000_000
    assert sum(path.stat().st_size for path in files_below(world.cache / "partial")) < 100


@pytest.mark.parametrize(
    ("chunk", "pause"), [(b" " * (1 << 20), 0), (b" ", 0.02)], ids=["fast", "slow"]
)
def test_a_page_that_never_ends_is_given_up(world, server, chunk, pause):
    server.fault = lambda request: pouring(request, b"<html>", chunk, pause)
    run = world.run("plan", *world.options, exit=5, env={"PIP_TIMEOUT": "0.3", **ONE_TRY})
    assert "does not end" in run.error


def test_metadata_with_another_hash_than_the_listed_one_is_not_believed(world, server):
    wheels.wheel(world.general, "one", requires=["two"]), wheels.wheel(world.general, "two")

    def stale(request):
        if request.path == "/simple/one/":
            page = listing(**{"core-metadata": {"sha256": "0" * 64}})
            return request.answer(200, page, Content_Type=JSON)
        return request.path.endswith(".metadata") and request.answer(
            200, b"Name: one\nVersion: 1.0\n"
        )

    server.fault = stale
    assert "two" in world.run("plan", *world.options)["packages"]


@linux_only
def test_the_strict_certificate_checks_of_python_313_are_off_as_in_pip(world, monkeypatch):
    create = ssl.create_default_context

    def as_on_313():
        context = create()
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_on_313)
    client = http.Http(None, settings_for(Request(), Inputs(), {}, {}))
    assert not client._trust().verify_flags & ssl.VERIFY_X509_STRICT


@not_macos
def test_a_torch_mirror_given_with_its_variant_is_pointed_out(world, server):
    server.fault = lambda request: request.path.startswith("/whl/") and request.answer(403)
    mirror = f"{server.url}/whl"
    run = world.run("plan", *world.asking(), "--torch-index-url", f"{mirror}/cpu", exit=5)
    assert f"try {mirror}." in run.error


@pytest.mark.parametrize(("line", "version"), [("one", "1.0"), ("one>1", "2.0")])
def test_prefer_binary_takes_a_source_archive_only_if_no_wheel_will_do(
    world, server, line, version
):
    wheels.sdist(world.general, world.root / "scratch", "one", "2.0")
    run = world.run("plan", *world.asking("--prefer-binary", line), "--no-torch")
    assert run["packages"]["one"] == version


def test_requirements_that_an_index_misstates_are_taken_from_the_wheel(world, server):
    wheels.wheel(world.general, "one", requires=["two"]), wheels.wheel(world.general, "two")

    def misstating(request):
        if request.path == "/simple/one/":
            return request.answer(200, listing(**{"core-metadata": True}), Content_Type=JSON)
        return request.path.endswith(".metadata") and request.answer(
            200, b"Name: one\nVersion: 1.0\nMetadata-Version: 2.1\n"
        )

    server.fault = misstating
    assert "misstates" in world.run(*world.options, exit=5).error
    assert "two" in world.run(*world.options)["packages"]


def test_a_listed_hash_of_another_kind_is_checked(world, server):
    page = listing(hashes={"sha512": "0" * 128})
    server.fault = lambda request: (
        request.path == "/simple/one/" and request.answer(200, page, Content_Type=JSON)
    )
    assert "sha512" in world.run(*world.options, exit=5).error


@pytest.mark.thorough
def test_interim_responses_that_never_end_time_out(world, server):
    def processing(request):
        while not request.server.stopping.wait(0.05):
            request.wfile.write(b"HTTP/1.1 102 Processing\r\n\r\n")

    server.fault = processing
    run = world.run("plan", *world.options, exit=5, env={"PIP_TIMEOUT": "0.3", **ONE_TRY})
    assert "timed out" in run.error
