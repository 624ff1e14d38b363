"""Files have the same records, whether threads or processes hash them."""

import os
import shutil
import sys
from types import SimpleNamespace

import pytest

from studio_installer.model.installed import HASH
from studio_installer.util.hashes import record_hash_of
from studio_installer.util.run import Run
from studio_installer.venv import bulk_hashing
from studio_installer.venv.integrity import hashed_records

CONTENTS = {f"{number} é.py": str(number).encode() for number in range(2000)}
CONTENTS |= {"empty": b"", "large.so": bytes(3_000_000)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("files")
    for name, data in CONTENTS.items():
        (root / name).write_bytes(data)
    (root / "folder").mkdir()
    return root


def in_bulk(folder, cache):
    with Run(SimpleNamespace(log=print), os.environ, cache) as run:
        return bulk_hashing.unshared_and_hashed(folder, [*CONTENTS, "folder", "absent"], 4, run)


def test_workers_agree_with_threads(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(bulk_hashing, "hashed_records", lambda *_: {})
    records = in_bulk(folder, tmp_path)
    assert records == hashed_records(folder, [*CONTENTS, "folder", "absent"])
    assert {name: record[HASH] for name, record in records.items()} == {
        name: record_hash_of(data) for name, data in CONTENTS.items()
    }


def test_nothing_is_missed_if_no_worker_can_start(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "no-python"))
    assert in_bulk(folder, tmp_path) == hashed_records(folder, CONTENTS)


@pytest.mark.parametrize("has_workers", [True, False])
def test_text_files_become_copies_with_the_same_records(folder, tmp_path, monkeypatch, has_workers):
    linked = shutil.copytree(folder, tmp_path / "linked", copy_function=os.link)
    if not has_workers:
        monkeypatch.setattr(sys, "executable", str(tmp_path / "no-python"))
    assert in_bulk(linked, tmp_path) == hashed_records(folder, CONTENTS)
    assert {path.name for path in linked.iterdir()} == {*CONTENTS, "folder"}
    assert [name for name in CONTENTS if (linked / name).samefile(folder / name)] == ["large.so"]
