"""A secret reaches no file and no stream of ours, whichever input carries it."""

import random
import shutil
import string
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from studio_installer.model import secrets
from studio_installer.model.credentials import redact, without_credentials
from studio_installer.util.files import files_below
from support import wheels
from support.world import posix_only, thorough

CARRIERS = (
    *("INDEX_PATH", "WHOLE_INDEX", "LINKS_PATH", "WHEEL_PATH", "QUERY", "GIT_PATH", "ADDED_PATH"),
    *("PROJECT_PATH", "MIRROR_PATH", "FILE_PASSWORD", "HF_TOKEN", "flag", "pip", "uv", "netrc"),
    *("proxy", "verify", "table"),
)
PRINTS_SECRETS = """
import os, sys
print(sys.argv, os.environ)
sys.exit(os.getenv("FAIL") and f"{sys.argv} {os.environ}")
"""


def secrets_for(seed):
    choose = random.Random(seed).choices
    return {
        name: "".join(choose(string.ascii_letters + string.digits, k=18)) + "a7"
        for name in CARRIERS
    }


def bare_repository(world, place):
    """Serves a project over git's plain HTTP protocol."""
    work = wheels.project(world.root / "repository", "from-git")
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.invalid"]
    for command in (
        ["init", "-q"],
        ["add", "."],
        ["commit", "-qm", "First"],
        ["clone", "-q", "--bare", ".", place],
        ["-C", place, "update-server-info"],
    ):
        subprocess.run(["git", *identity, *command], cwd=work, check=True)


def with_secrets_everywhere(world, secret):
    """Returns the options for a request that has another secret in each of its inputs."""
    server = world.serve()
    url, host = server.url, server.host

    def private(name, carrier):
        return wheels.wheel(world.served / secret[carrier] / "simple", name)

    def links_page(request):
        page = f'<a href="{url}/{secret["LINKS_PATH"]}/simple/{linked.name}">x</a>'
        return request.path.endswith("links.html") and request.answer(200, page.encode())

    private("one", "INDEX_PATH"), private("two", "WHOLE_INDEX"), private("six", "PROJECT_PATH")
    linked, wheel = private("three", "LINKS_PATH"), private("four", "WHEEL_PATH")
    added = private("five", "ADDED_PATH")
    wheels.torch(world.served / secret["MIRROR_PATH"] / "cpu")
    bare_repository(world, world.served / secret["GIT_PATH"] / "project.git")
    server.fault = links_page

    world.env |= {name: value for name, value in secret.items() if name.isupper()}
    world.env |= {
        "WHOLE_INDEX": f"{url}/{secret['WHOLE_INDEX']}/simple",
        "PIP_EXTRA_INDEX_URL": f"http://me:{secret['pip']}@{host}/pip",
        "UV_INDEX": f"http://me:{secret['uv']}@{host}/uv",
        "HTTPS_PROXY": f"http://me:{secret['proxy']}@{host}",
        "STUDIO_INSTALL_TORCH_INDEX_URL": url + "/${MIRROR_PATH}",
    }
    world.write("home/.netrc", f"machine other.invalid login me password {secret['netrc']}").chmod(
        0o600
    )
    script = world.write("prints.py", PRINTS_SECRETS)
    project = world.write(
        "studio/pyproject.toml",
        '[project]\nname = "studio"\nversion = "1"\ndependencies = ["six"]\n'
        f'[[tool.uv.index]]\nurl = "{url}/${{PROJECT_PATH}}/simple"\n'
        f"[tool.studio-installer]\nverify = ['python ../prints.py --password {secret['table']}']",
    )
    lines = [
        f"--extra-index-url http://me:${{FILE_PASSWORD}}@{host}/${{INDEX_PATH}}/simple",
        "--extra-index-url ${WHOLE_INDEX}",
        f"--find-links {url}/${{LINKS_PATH}}/links.html",
        f"four @ {url}/${{WHEEL_PATH}}/simple/{wheel.name}?auth=${{QUERY}}",
        f"from-git @ git+{url}/${{GIT_PATH}}/project.git",
        *("one", "two", "three"),
    ]
    return [
        *world.asking(*lines),
        *("--project", project.parent, "--backend", "cpu"),
        *("--add", f"five @ {url}/${{ADDED_PATH}}/simple/{added.name}"),
        *("--index-url", f"http://me:{secret['flag']}@{host}/simple"),
        *("--verify", f"python {script} --api-key {secret['verify']}"),
    ]


def contents_of(*places):
    for path in files_below(*places):
        if not path.is_symlink():
            yield path, path.read_bytes()


@posix_only
@pytest.mark.parametrize("seed", [1, 2])
def test_no_command_writes_a_secret_anywhere(world, seed):
    secret = secrets_for(seed)
    options, out = with_secrets_everywhere(world, secret), world.root / "out"
    out.mkdir()
    world.as_script = True
    runs = [
        world.run("plan", *options, "-v"),
        world.run(*options, env={"FAIL": "1"}, exit=7),
        world.run("report"),
        world.run(*options),
        world.run(*options, "--add", "absent", exit=4),
        world.run("check", env={"VERIFY_API_KEY": secret["verify"]}),
        world.run("explain", "four"),
        world.run("lock", out / "pylock.toml", *options, *world.host(python="3.12")),
    ]
    # Only now, or each install above would get a pip.
    shutil.copytree(world.tools / "wheels", world.general)
    runs += [world.run("bundle", out / "bundle", *options), world.run("ship", out / "shipped")]
    world.servers[0].fault = lambda request: request.answer(401)
    runs += [world.run(*options, "--upgrade", exit=5), world.run("report"), world.run("detect")]
    texts = [(run["command"], run.text.encode()) for run in runs]
    texts.append(("a terminal", world.text(*options, "--upgrade", "-v", exit=5).encode()))
    for place, content in (*texts, *contents_of(world.venv, world.cache, out)):
        assert not [name for name in secret if secret[name].encode() in content], place
    assert not [
        path for path, data in contents_of(out / "bundle") if str(world.root).encode() in data
    ]
    assert {path.stat().st_mode & 0o077 for path in world.cache.glob("logs/*")} == {0}


@pytest.mark.parametrize("address", ["{url}/${{TOKEN}}/simple", *thorough("${{INDEX}}")])
def test_a_stored_address_works_again_with_the_variable_of_the_day(world, address):
    server, lock = world.serve(), world.root / "pylock.toml"

    def variables(token):
        return {"TOKEN": token, "INDEX": f"{server.url}/{token}/simple/"}

    old, new = variables("old4Tn4Kp2Vb9LmW"), variables("new4Tn4Kp2Vb9LmW")
    wheels.wheel(world.served / old["TOKEN"] / "simple", "acme")
    options = [*world.asking(f"--index-url {address.format(url=server.url)}", "acme"), "--no-torch"]
    world.run(
        "lock", lock, *options, *world.host(python="{}.{}".format(*sys.version_info)), env=old
    )
    world.run(*options, env=old)
    assert "resolve" not in world.run().stages

    (world.served / old["TOKEN"]).rename(world.served / new["TOKEN"])
    shutil.rmtree(world.site / "acme"), world.run("clean")
    assert "which is not set" in world.run(exit=5).error
    assert world.run(env=new)["changed"] == ["acme"]
    world.run("clean")
    assert (
        "acme"
        in world.run(
            "--venv", world.root / "second", "--lock", lock, "--no-torch", env=new
        ).packages
    )


def test_a_variable_that_names_another_file_is_noticed(world):
    server = world.serve()
    for folder in ("one", "two"):
        wheel = wheels.wheel(world.served / folder, "acme", files={"acme.py": f"WHO = {folder!r}"})
    options = [*world.asking(f"acme @ {server.url}/${{BUILD}}/{wheel.name}"), "--no-torch"]
    world.run(*options, env={"BUILD": "one"})
    assert not world.run()["changed"] and world.run(env={"BUILD": "two"})["changed"] == ["acme"]
    assert world.evaluate("import acme; print(acme.WHO)") == "two"


def test_an_index_cannot_ask_for_a_variable(world):
    server, wheel = world.serve(), wheels.wheel(world.general, "acme")
    page = f'<a href="/${{HF_TOKEN}}/{wheel.name}">acme</a>'.encode()
    server.fault = lambda request: request.path.endswith("/acme/") and request.answer(200, page)
    world.run("plan", *world.asking("acme"), "--no-torch", env={"HF_TOKEN": "hunter2222"}, exit=5)
    assert not any("hunter2" in path for _, path in server.requests)


def test_a_checks_secret_reaches_it_and_is_asked_for_when_it_is_needed_again(installed):
    check = "python -c \"import sys; assert sys.argv[2] == 'hunter' + '2222'\" --token hunter2222"
    installed.run("--verify", check)
    assert "verify" not in installed.run().stages
    assert "VERIFY_TOKEN" in installed.run("--deep", exit=2).error
    installed.run("--deep", env={"VERIFY_TOKEN": "hunter2222"})


def test_pip_sees_no_package_of_ours(installed):
    code = "import studio_runtime, importlib.metadata as m\n"
    code += "print(*sorted(each.name for each in m.distributions()))"
    assert installed.evaluate(code) == "helper torch trainer"


@pytest.mark.parametrize(
    "text",
    [
        "train --pad-token <|endoftext|> --max-new-tokens 100000000 --tokenizer bert-base-uncased",
        "TOKENIZERS_PARALLELISM=sometimes HF_TOKEN_PATH=/home/me/token --key-file ./keys/deploy",
        "hf_transfer and scikit-learn, from huggingface.co",
    ],
)
def test_what_only_sounds_like_a_secret_is_left_alone(text):
    assert redact(text) == text


@given(st.text(string.ascii_letters + string.digits + "-_", min_size=1, max_size=30))
def test_a_stored_address_expands_to_what_it_was(value):
    secrets._in_addresses.clear()
    written = "https://host.example/${PART}/simple/acme-1.0-py3-none-any.whl"
    address = secrets.expand(written, {"PART": value})
    stored = without_credentials(address)
    assert "/${PART}/" in stored and secrets.expand(stored, {"PART": value}) == address


def test_a_secret_in_a_check_goes_by_its_value_and_not_by_its_options_name(installed):
    token = "hf_" + "aB3" * 12
    check = f"python -c 'import sys; assert len(sys.argv[2]) == {len(token)}' -t {token}"
    installed.run("--verify", f"{check} --metric-key eval_loss", env={"HF_TOKEN": token})
    assert token not in (installed.venv / ".studio/state.json").read_text()
    installed.run("--deep", env={"HF_TOKEN": token})


def test_a_users_name_in_a_path_is_not_stored_as_their_variable(world):
    server = world.serve()
    wheels.wheel(world.served / "acme/simple", "tool")
    line = f"--extra-index-url http://${{REPO_USER}}:${{REPO_PASS}}@{server.host}/acme/simple"
    env = {"REPO_USER": "acme", "REPO_PASS": "hunter2222"}
    world.run(*world.asking(line, "tool"), "--no-torch", env=env)
    assert "/acme/simple" in (world.venv / "pylock.toml").read_text()
