"""Venvs and a bundle that a released installer made, moved to a test's folder.

scripts/make_samples.py made them in /studio. Moving one changes that path, the Python version and
the platform in its records, and their checksums to match. It uses none of the installer's code.
"""

import json
import platform
import shutil
import subprocess
import sys
import zlib

from support.world import BASE_PYTHON, ROOT

SAMPLES = ROOT / "tests/samples/format-1"
_PYTHON = "{}.{}".format(*sys.version_info)
_SYSTEM = {"linux": "linux", "darwin": "macos"}.get(sys.platform)
_MACHINE = platform.machine().replace("arm64", "aarch64")


def unpack(root, release):
    """Puts a release's venvs, its bundle, any lock and proof, and all their inputs there."""
    shutil.unpack_archive(SAMPLES.with_name(release) / "studio.zip", root)
    for folder in sorted(root.rglob("python3.11"), reverse=True):
        folder.rename(folder.with_name(f"python{_PYTHON}"))
    _reseal(root / "bundle/bundle.json", root)
    for venv in [state.parent.parent for state in root.glob("*/.studio/state.json")]:
        lock = _moved((venv / "pylock.toml").read_bytes(), root)
        (venv / "pylock.toml").write_bytes(lock)
        for name in ("state.json", "state-copy.json"):
            _reseal(venv / ".studio" / name, root, lock_checksum=zlib.crc32(lock))
        for generation in venv.glob(".studio/tx-*/previous.json"):
            _reseal(generation, root)
        manifest = venv / ".studio/files.jsonl"
        body = b"".join(_moved(manifest.read_bytes(), root).splitlines(keepends=True)[:-1])
        manifest.write_bytes(body + b"%d\n" % zlib.crc32(body))


def give_python(venv):
    subprocess.run([BASE_PYTHON, "-m", "venv", "--without-pip", venv], check=True)


def _moved(data, root):
    for old, new in (
        ("file:///studio/", f"{root.as_uri()}/"),
        ('"/studio/', f'"{root}/'),
        ("lib/python3.11/", f"lib/python{_PYTHON}/"),
        ('"python":"3.11"', f'"python":"{_PYTHON}"'),
        ('"linux-x86_64"', f'"{_SYSTEM}-{_MACHINE}"'),
    ):
        data = data.replace(old.encode(), new.encode())
    return data


def _reseal(path, root, **changes):
    document = json.loads(_moved(path.read_bytes(), root))
    body = json.dumps(document["data"] | changes, separators=(",", ":")).encode()
    path.write_bytes(
        b'{"format":%d,"checksum":%d,"data":\n%s\n}\n'
        % (document["format"], zlib.crc32(body), body)
    )
