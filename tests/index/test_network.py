"""Proxies, certificates, mirrors and bad lines, against loopback servers."""

import base64
import json
import random
import socket
import socketserver
import ssl
import sys
import threading
import time

import pytest
import trustme

from support import wheels
from support.world import not_macos, thorough

DEAD = "127.0.0.1:9"
ONE_TRY = {"PIP_RETRIES": "0"}
TWO_TRIES = {"PIP_RETRIES": "1"}


@pytest.fixture
def server(world):
    index = world.serve()
    world.options = world.small_stack(world.general)
    world.no_torch = [*world.options, "--no-torch"]
    return index


def big_wheel(world, size, seed=0):
    return wheels.wheel(
        world.general, "big", files={"big.bin": random.Random(seed).randbytes(size)}
    )


def times(count, fault):
    """The fault for the first few downloads of a wheel."""
    left = [count]

    def sometimes(request):
        if request.is_download and left[0] > 0:
            left[0] -= 1
            return fault(request)
        return False

    return sometimes


def test_every_request_takes_the_proxy(world, server):
    """A proxy is sent whole URLs, so the index can play both parts."""
    server.fault = lambda request: not request.path.startswith("http://") and request.answer(403)
    assert "403" in world.run(*world.options, exit=5).error
    world.run("plan", *world.options, env={"HTTP_PROXY": server.url})
    world.run(
        "plan", *world.options, env={"HTTP_PROXY": server.url, "NO_PROXY": "127.0.0.1"}, exit=5
    )
    world.run(*world.options, env={"PIP_PROXY": server.host})


@pytest.mark.parametrize("scheme", ["http", "socks"])
def test_a_dead_proxy_is_blamed_without_its_password(world, server, scheme):
    run = world.run(*world.options, env={"ALL_PROXY": f"{scheme}://me:hunter2@{DEAD}"}, exit=5)
    assert "proxy" in run["error"]["message"] and DEAD in run.error and "hunter2" not in run.text


def test_a_socks_proxy_carries_every_request(world, server):

    class Socks(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(9), self.request.sendall(b"\5\0"), self.request.recv(99)
            self.request.sendall(b"\5\0\0\1" + bytes(6))
            with socket.create_connection(server.server_address) as index:
                index.sendall(self.request.recv(9999).replace(b"\r\n", b"\r\nVia: socks\r\n", 1))
                while data := index.recv(1 << 16):
                    self.request.sendall(data)

    server.fault = lambda request: "Via" not in request.headers and request.answer(403)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        world.run(*world.options, env={"ALL_PROXY": f"socks://127.0.0.1:{proxy.server_address[1]}"})
        proxy.shutdown()


def test_a_private_authority_is_trusted_only_when_configured(world):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    server, options = world.serve(context), world.small_stack(world.general)
    bundle = world.write("ca.pem", authority.cert_pem.bytes())
    error = world.run(*options, exit=5).error
    assert f"TLS certificate of {server.host}" in error and "SSL_CERT_FILE" in error
    world.run("plan", *options, env={"SSL_CERT_FILE": bundle})
    world.run(
        *options, env={"PIP_CONFIG_FILE": world.write("pip.conf", f"[global]\ncert = {bundle}")}
    )


def test_a_name_that_does_not_resolve_is_called_dns():
    import httpx

    from studio_installer.index.http import diagnosis

    error = httpx.ConnectError("failed")
    error.__cause__ = socket.gaierror(-2, "Name or service not known")
    assert (
        "mirror.example could not be looked up (DNS)"
        in diagnosis(error, "mirror.example", None, 1).message
    )


def test_silence_times_out(world, server):
    def stall(request):
        return (
            request.is_download
            and request.answer(200, Content_Length=999)
            and not server.stopping.wait(3)
        )

    server.fault = stall
    run = world.run(*world.no_torch, env={"PIP_TIMEOUT": "0.5", **ONE_TRY}, exit=5)
    assert "sent nothing for 0.5 seconds" in run.error


def test_a_slow_download_does_not_time_out_and_shows_progress(world, server):
    size = big_wheel(world, 1_500_000).stat().st_size
    server.delay = 0.07
    run = world.run(*world.asking("big"), "--no-torch", env={"PIP_TIMEOUT": "1"})
    steps = [
        (e["done"], e["total"])
        for e in run.events
        if e["event"] == "progress" and e["name"] == "big"
    ]
    assert len(steps) > 3 and steps == sorted(steps) and steps[-1] == (size, size)
    assert "To download: 1 file, 2 MB" in run.said("decision")


@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_download_is_resumed_or_begun_again(world, server, ranges):
    data = big_wheel(world, 2_000_000).read_bytes()
    server.ranges = ranges
    cut = times(
        2,
        lambda request: (
            "Range" not in request.headers
            and request.answer(200, data[:1_200_000], Content_Length=len(data), Content_Type="a/b")
        ),
    )
    server.fault = lambda request: "big" in request.path and cut(request)
    world.run(*world.no_torch, "--add", "big")
    assert (server.sent < 1_100_000) == ranges


@pytest.mark.parametrize("hashes", [True, False])
def test_a_web_page_in_place_of_a_wheel_is_a_network_fault_and_is_not_kept(world, server, hashes):
    server.hashes = hashes
    server.fault = lambda request: (
        request.is_download and request.answer(200, b"<html>Sign in</html>")
    )
    assert "A web page arrived" in world.run(*world.no_torch, env=TWO_TRIES, exit=5).error
    server.fault = lambda request: False
    world.run(*world.no_torch)


def test_a_file_that_changes_midway_is_not_spliced(world, server):
    server.hashes = False
    old = big_wheel(world, 2_000_000, seed=1).read_bytes()
    new = big_wheel(world, 2_000_000, seed=2)
    stale = times(
        1,
        lambda request: request.answer(
            200, old[:999_999], Content_Length=len(old), Content_Type="a/b", ETag='"old"'
        ),
    )
    server.fault = lambda request: "big" in request.path and stale(request)
    world.run(*world.no_torch, "--add", "big")
    assert next(world.cache.glob("wheels/*/big*")).read_bytes() == new.read_bytes()


def test_too_many_requests_is_waited_out(world, server):
    """The server refuses whoever comes back early, and there is one more try alone."""
    asked = []

    def throttle(request):
        if "/simple/trainer/" not in request.path:
            return False
        asked.append(time.monotonic())
        return asked[-1] < asked[0] + 1 and request.answer(429, Retry_After=1)

    server.fault = throttle
    world.run("plan", *world.no_torch, env=TWO_TRIES)
    assert len(asked) == 2


@not_macos
@pytest.mark.parametrize("status", [503, 403])
def test_a_vendor_outage_never_means_cpu_torch(world, server, status):
    world.nvidia("8.6")
    server.fault = lambda request: request.path.startswith("/whl") and request.answer(status)
    assert (
        f"{server.host} answered HTTP {status}"
        in world.run(*world.options, env=TWO_TRIES, exit=5).error
    )


def test_a_failing_index_is_not_an_absent_package(world, server):
    wheels.torch(world.links)
    server.fault = lambda request: request.answer(503)
    assert "HTTP 503" in world.run(*world.options, env=TWO_TRIES, exit=5).error


@not_macos
def test_a_403_for_a_name_that_the_vendor_lacks_is_no_failure(world, server):
    world.nvidia("8.6")
    wheels.torch(
        world.vendor / "cu126", "2.14.0+cu126", gpus=["sm_86"], requires=["nvidia-cublas-cu12"]
    )
    wheels.wheel(world.general, "nvidia-cublas-cu12")
    server.fault = lambda r: (
        r.path.startswith("/whl") and not r.path.startswith("/whl/cu126/torch") and r.answer(403)
    )
    assert world.run(*world.options)["variant"] == "cu126"


def test_pips_files_are_honoured_and_extra_indexes_merge(world, server):
    for version in ("2.0", "3.0"):
        wheels.wheel(world.served / "extra", "helper", version)
    caps = world.write("caps.txt", "helper<3")
    text = (
        f"[global]\nindex-url = http://{DEAD}\nconstraint = {caps}\n[install]\nindex_url = "
        f"{server.url}/simple\nextra-index-url =\n  {server.url}/extra"
    )
    env = {"PIP_CONFIG_FILE": world.write("pip.conf", text), "PIP_INDEX_URL": None}
    assert world.run(*world.no_torch, env=env)["packages"]["helper"] == "2.0"
    assert f"{server.url}/simple" in world.run("--add", "trainer>=2", env=env, exit=4).error


def test_the_json_api_with_metadata_files_and_yanks(world, server):
    for version in ("2.0", "3.0", "4.0"):
        wheels.wheel(world.general, "helper", version)

    def json_api(request):
        if request.path.endswith(".metadata"):
            return request.answer(200, b"Metadata-Version: 2.1\nName: helper\nVersion: 2.0\n")
        traits = {
            "2.0": {"core-metadata": True},
            "3.0": {"yanked": "bad"},
            "4.0": {"requires-python": ">=9"},
        }
        files = [
            {"filename": (n := f"helper-{v}-py3-none-any.whl"), "url": f"../{n}", "hashes": {}, **t}
            for v, t in traits.items()
        ]
        page = json.dumps({"meta": {"api-version": "1.1"}, "files": files}).encode()
        return request.path == "/simple/helper/" and request.answer(
            200, page, Content_Type="application/vnd.pypi.simple.v1+json"
        )

    server.fault = json_api
    assert world.run("plan", *world.options)["packages"]["helper"] == "2.0"
    assert not list(world.cache.glob("wheels/*/helper-*"))

    assert "yanked" in world.run("plan", *world.options, "--add", "helper==3.0").said("warning")


def test_offline_uses_what_was_downloaded_from_the_same_index(world, server):
    world.run(*world.options)
    asked = len(server.requests)
    world.run(*world.options, "--venv", world.root / "second", "--offline")
    assert len(server.requests) == asked
    world.run(
        *world.options,
        "--venv",
        world.root / "third",
        "--offline",
        "--index-url",
        f"{server.url}/other",
        exit=5,
    )


def test_credentials_work_and_reach_no_file_or_event(world, server):
    secret = "Basic " + base64.b64encode(b"me:hunter2@x").decode()
    server.fault = lambda request: (
        request.headers.get("Authorization") != secret and request.answer(401)
    )
    private = f"http://me:hunter2%40x@{server.host}"
    direct = wheels.wheel(world.served / "files", "direct")
    assert "401" in world.run(*world.options, exit=5).error
    runs = [
        world.run(
            *world.options,
            "--index-url",
            f"{private}/simple",
            "--add",
            f"direct @ {private}/files/{direct.name}?token=hunter2",
        )
    ]
    runs += [world.run(), world.run("explain", "direct"), world.run("report")]
    assert runs[1]["changed"] == [] and "resolve" not in runs[1].stages
    runs.append(
        world.run(
            "bundle",
            "out",
            *world.options,
            "--index-url",
            f"{private}/simple",
            "--find-links",
            world.tools / "wheels",
        )
    )
    assert not any("hunter2" in run.text for run in runs)
    for path in world.root.rglob("*"):
        assert not path.is_file() or b"hunter2" not in path.read_bytes(), path


def test_credentials_do_not_follow_a_redirect_to_another_host(world, server):
    other, seen = world.serve(), []
    other.fault = lambda request: seen.append(request.headers.get("Authorization"))
    server.fault = lambda request: (
        request.path.endswith(".whl") and request.answer(302, Location=other.url + request.path)
    )
    world.run(*world.no_torch, "--index-url", f"http://me:hunter2@{server.host}/simple")
    assert set(seen) == {None}


def test_stray_settings_change_neither_build_nor_destination(world, server):
    world.as_script = True
    decoy = world.root / "decoy"
    world.write("decoy/torch/__init__.py", "raise SystemExit('the decoy')")
    world.write("uv.toml", f'[pip]\ntarget = "decoy"\nindex-url = "http://{DEAD}"')
    world.write("libs/libcudnn.so.9", "")
    stray = dict.fromkeys(
        (
            "PYTHONPATH",
            "CONDA_PREFIX",
            "VIRTUAL_ENV",
            "PIP_TARGET",
            "PIP_PREFIX",
            "UV_PROJECT_ENVIRONMENT",
            "UV_PYTHON",
        ),
        decoy,
    )
    stray |= {
        "UV_TORCH_BACKEND": "cu118",
        "PIP_USER": "1",
        "UV_LINK_MODE": "symlink",
        "LD_LIBRARY_PATH": world.root / "libs",
    }
    run = world.run(*world.options, env=stray)
    assert run["torch"] == world.installed()["torch"] == "2.13.0+cpu"
    assert [path.name for path in decoy.rglob("*")] == ["torch", "__init__.py"]
    assert "PYTHONPATH has its own torch" in run.said("warning")
    assert sys.platform != "linux" or "LD_LIBRARY_PATH" in run.said("warning")
    assert "UV_TORCH_BACKEND" in run.log


@pytest.mark.parametrize("password", ["hunter2/x+y=", "hunter2#?x", *thorough("hunter2 x")])
def test_a_password_pasted_as_it_is_works_and_stays_secret(world, server, password):
    secret = "Basic " + base64.b64encode(f"me:{password}".encode()).decode()
    server.fault = lambda request: (
        request.headers.get("Authorization") != secret and request.answer(401)
    )
    run = world.run(*world.no_torch, "--index-url", f"http://me:{password}@{server.host}/simple")
    assert "hunter2" not in run.text + run.log
