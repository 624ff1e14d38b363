"""Fuzzes one of our parsers: python scripts/fuzz.py TARGET FOLDER [-max_total_time=600]

It needs `pip install atheris` in the tool environment. FOLDER keeps the corpus. An input may be
refused, but any other exception is a finding, and so is one that takes five seconds.
"""

import contextlib
import json
import os
import random
import sys
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path

import atheris  # type: ignore[import-untyped]

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "installer"))

with atheris.instrument_imports(include=["studio_installer", "packaging", "html", "urllib"]):
    from studio_installer.index.pages import listed_file, parse_page
    from studio_installer.index.settings import settings_for
    from studio_installer.model.errors import InstallError
    from studio_installer.model.host import Host
    from studio_installer.model.inputs import Inputs
    from studio_installer.model.layout import Venv
    from studio_installer.model.request import Request
    from studio_installer.requirements.freezes import without_vendor_pins
    from studio_installer.requirements.request_files import with_request_files
    from studio_installer.state.manifest import read_manifest
    from studio_installer.state.state_file import read_generation, read_state, write_state
    from studio_installer.state.venv_lock import read_lock
    from studio_installer.tables.loading import load_tables
    from studio_installer.torch.constraints import torch_constraints
    from studio_installer.transaction import journal, sweeping
    from studio_installer.transaction.journal_file import read_moves
    from studio_installer.transaction.ledger import read_ledger
    from studio_installer.util.deleting import delete_scratch
    from studio_installer.util.fields import MalformedError
    from studio_installer.util.locations import constraints_folder
    from studio_installer.venv import integrity
    from studio_installer.venv.distributions import read_dist

HOST = Host("linux", "x86_64", "3.12")
TABLES = load_tables([constraints_folder()])
WHEEL = "a-1.0-py3-none-any.whl"

ODD_WORDS = (
    *("", ".", "..", "/", "\\", "~", "%00", "%2F", "\0", "\ud800", "\u0661", "\u2028", "\x0c"),
    *("[", "]", "(" * 600, ";", "#", "@", "://", "file:", "===", "+", "!", ".whl", "<![", "&#"),
    *(
        "9" * 5000,
        "a" * 300,
        "extra",
        "platform_version",
        " not in ",
        "~=",
        "--hash=",
        "-r ",
        "-e ",
    ),
    *(".studio", ".studio/tx-abcdef", ".studio/journal", "lib/a/b"),
)


def requirements(data: bytes) -> None:
    """Reads a requirements file, down to its settings and its limits on torch."""
    Path("input.txt").write_bytes(data)
    request = Request(requirements=(os.path.abspath("input.txt"),))
    inputs = with_request_files(Inputs(), request, (), None, HOST, {"NAME": "a b"})
    inputs = without_vendor_pins(inputs, TABLES)
    torch_constraints(request, inputs, TABLES).admits("2.9.1+cpu")
    settings_for(request, inputs, {}, {})
    for item in inputs.requirements.all:
        json.dumps([item.key, item.allowed_hashes])


def pages(data: bytes) -> None:
    """Reads an index page, down to its files."""
    kind = "application/json" if data.startswith((b"{", b"[")) else "text/html"
    try:
        links = parse_page(data, kind, "https://index.example/simple/a/", "a")
    except ValueError:
        return
    for file in filter(None, map(listed_file, links)):
        assert file.url.startswith("http") and "/" not in file.filename


def record(data: bytes) -> None:
    """Reads a RECORD, and audits its files."""
    info = Path("env/lib/site-packages/a-1.0.dist-info")
    info.mkdir(parents=True, exist_ok=True)
    (info / "RECORD").write_bytes(data)
    dist = read_dist(Path("env"), "lib/site-packages/a-1.0.dist-info")
    assert not any(path.startswith("/") or ".." in path.split("/") for path in dist.files)
    integrity.compare(Path("env"), dist.files)


def undoing(data: bytes) -> None:
    """Reads a journal and a ledger, and recovers a small venv by them."""
    venv = Venv(Path("env").absolute())
    delete_scratch(venv.root)
    for name in (".studio/tx-abcdef/1/a", "lib/a", "b"):
        (venv.root / name).parent.mkdir(parents=True, exist_ok=True)
        (venv.root / name).write_text(name)
    for name in ("journal", "tx-abcdef/ledger"):
        (venv.records / name).write_bytes(data)
    read_moves(data, "journal"), list(read_ledger(data.splitlines(), "ledger"))
    journal.undo(venv)
    sweeping.sweep(venv, keep=None)


def state(data: bytes) -> None:
    """Reads each saved format, with a right checksum so that the readers get to see it."""
    read_lock(data, "lock")
    with contextlib.suppress(MalformedError):
        read_manifest(iter((data + b"%d\n" % zlib.crc32(data)).splitlines(True)), "manifest")
    for version in (1, 2):
        framed = b'{"format":%d,"checksum":%d,"data":\n%s\n}\n' % (version, zlib.crc32(data), data)
        with contextlib.suppress(MalformedError):
            write_state(read_state(framed, "state"))
        with contextlib.suppress(MalformedError):
            read_generation(framed, "generation")


def saved_samples() -> list[bytes]:
    """Returns the bodies of the first release's records, and of a state in today's format."""
    folder = ROOT / "tests/samples"
    states = [path.read_bytes() for path in folder.rglob("state.json")]
    framed = [*states, *(write_state(read_state(raw, "sample")) for raw in states)]
    framed += [path.read_bytes() for path in folder.rglob("previous.json")]
    bodies = [raw.splitlines()[1] for raw in framed]
    manifests = [
        path.read_bytes().rpartition(b"]\n")[0] + b"]\n" for path in folder.rglob("files.jsonl")
    ]
    return [*bodies, *manifests, *(path.read_bytes() for path in folder.rglob("pylock.toml"))]


def seeds(*texts: str) -> Callable[[], list[bytes]]:
    """Returns a maker of some first inputs."""
    return lambda: [text.encode() for text in texts]


TARGETS: dict[str, tuple[Callable[[bytes], None], Callable[[], list[bytes]]]] = {
    "requirements": (
        requirements,
        seeds(
            "torch[a]==2.9.1+cu126 --hash=sha256:00 # note\nnvidia-cublas==1 \\\n ; os_name=='nt'",
            "-r input.txt\n-c ${NAME}\n-i https://u:p@h:1/simple\n-f ./x\n--pre\n--no-binary a,b",
            f"-e .[ui]\na @ https://h/{WHEEL}#sha256=00\ngit+https://h/a@v#egg=a[b]\nfile:///~a",
            "torch>=2,!=2.1.*,~=2.4; python_version<'3.9' or 'a' in platform_release\ntorch===a",
        ),
    ),
    "pages": (
        pages,
        seeds(
            f'<!DOCTYPE html><title>a</title><base href="/x"><a href="../{WHEEL}#sha256=00" '
            'data-requires-python="&gt;=3" data-core-metadata="sha256=0" data-yanked>a</a><![if x]>'
            '<meta name="pypi:repository-version" content="1.0"><form><a href="//[::1]/a-1.tgz">',
            f'{{"meta": {{"api-version": "1.1"}}, "files": [{{"filename": "{WHEEL}", "url": "a", '
            '"size": 1, "hashes": {"sha256": "0"}, "requires-python": "<4", "core-metadata": {}}]}',
        ),
    ),
    "record": (record, seeds('a/b.py,sha256=AA,1\r\n"../../bin/a",,\na-1.0.dist-info/RECORD,,\n')),
    "journal": (
        undoing,
        seeds(
            '{"format": 1, "moves": [["a", ".studio/tx-abcdef/1/a"], '
            '[".studio/tx-abcdef/1/b", "b"], '
            '["lib", ".studio/set-aside/a"]]}\n{"folder": "1", "files": {"a": [1, 2, "h", null]}}\n'
        ),
    ),
    "state": (state, saved_samples),
}


def mutated(data: bytes, max_size: int, seed: int) -> bytes:
    """Changes bytes, puts in an odd word, or replaces one value in a line of JSON."""
    chance = random.Random(seed)
    lines = data.split(b"\n")
    number, way = chance.randrange(len(lines)), chance.randrange(3)
    if way == 0:
        with contextlib.suppress(ValueError, RecursionError):
            lines[number] = json.dumps(with_odd_value(json.loads(lines[number]), chance)).encode()
            return b"\n".join(lines)[:max_size]
    if way == 1:
        cut = chance.randint(0, len(data))
        word = chance.choice(ODD_WORDS).encode("utf-8", "surrogatepass")
        return (data[:cut] + word + data[cut:])[:max_size]
    return bytes(atheris.Mutate(data, max_size))


def with_odd_value(value: object, chance: random.Random) -> object:
    """Returns a JSON value with one part, at any depth, replaced."""
    if isinstance(value, dict) and value and chance.random() < 0.9:
        key = chance.choice(list(value))
        return {**value, key: with_odd_value(value[key], chance)}
    if isinstance(value, list) and value and chance.random() < 0.9:
        place = chance.randrange(len(value))
        return [*value[:place], with_odd_value(value[place], chance), *value[place + 1 :]]
    return chance.choice([None, True, -1, 1e999, 10**30, [], {}, [[]], {"a": None}, *ODD_WORDS])


def main(name: str, corpus: str, *options: str) -> None:
    """Runs one target until libFuzzer's options end it."""
    target, first_inputs = TARGETS[name]
    folder = Path(corpus, name).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(first_inputs()):
        (folder / f"seed-{number}").write_bytes(data)

    def attempt(data: bytes) -> None:
        with contextlib.suppress(InstallError):
            target(data)

    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        flags = ["-timeout=5", f"-artifact_prefix={folder}-", *options]
        atheris.Setup([sys.argv[0], str(folder), *flags], attempt, custom_mutator=mutated)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
