"""`run` and the start scripts start a studio, and say when its page answers."""

import json
import socket
import subprocess

import pytest

from support.studios import describe
from support.world import BASE_PYTHON, posix_only, wait_until

SERVER = """\
import http.server, os, sys, threading, time
address = "127.0.0.1", int(sys.argv[1])
server = http.server.HTTPServer(address, http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
while not os.path.exists("../seen"):
    time.sleep(0.02)
sys.exit(42)
"""


@pytest.fixture
def web_studio(world):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    world.write("studio/server.py", SERVER)
    entry = f'run.default = {{ command = "python server.py {port}", url = "{url}" }}'
    return describe(world, entry), url


@posix_only
def test_the_start_script_installs_and_passes_its_arguments_on(world):
    studio = describe(world, """run.default = "python show.py '$HOME'" """)[1]
    world.write(
        "studio/show.py", "import json, os, sys; print(json.dumps([os.getcwd(), *sys.argv]))"
    )
    world.run("ship", studio)
    words = ["two words", "", "*", "--help", "--json"]
    env = world.variables({"STUDIO_INSTALL_PYTHON": BASE_PYTHON})
    said = subprocess.check_output([studio / "start.sh", *words], env=env, cwd=world.root)
    assert json.loads(said) == [str(studio), "show.py", "$HOME", *words]


@posix_only
def test_the_browser_opens_once_the_page_answers(world, web_studio):
    options, url = web_studio
    seen = world.root / "seen"
    world.tool("browser", f"import sys; open({str(seen)!r}, 'w').write(sys.argv[1])")
    # A proxy for the internet does not know the studio's page.
    env = {"BROWSER": "browser", "http_proxy": "http://127.0.0.1:9"}
    assert url in world.text("run", *options, exit=42, env=env)
    wait_until(lambda: seen.read_text() == url)


def test_a_wizard_is_told_when_the_page_answers(world, web_studio):
    options, url = web_studio
    process = world.start("run", "--json", *options)
    events = []
    for line in process.stdout:
        events.append(json.loads(line))
        if events[-1]["event"] == "ready":
            world.write("seen", "")
    process.communicate()
    fields = {"started": "event", "ready": "url", "result": "exit"}
    assert [e[fields[e["event"]]] for e in events if e["event"] in fields] == ["started", url, 42]


def test_without_a_default_entry_the_others_are_named_and_nothing_is_installed(world):
    options = describe(world, 'run.train = "python train.py"')
    assert "train" in world.run("run", *options, exit=2).error and not world.venv.exists()


def test_a_misspelt_entry_is_answered_with_the_studios_own(world):
    options = describe(world, 'run.hello = "python -V"')
    assert "hello" in world.run(*options, "run", "helo", exit=2).error
