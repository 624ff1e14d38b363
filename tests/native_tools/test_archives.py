"""An archive is unpacked with its modes and links, or refused with nothing written outside."""

import os
import tarfile
import zipfile
from types import SimpleNamespace

import pytest

from studio_installer.model.errors import InputError
from studio_installer.native_tools.archives import make_links, unpack
from support.tools import pack
from support.world import posix_only

RUN = SimpleNamespace(check_cancelled=lambda: None)


def unpacked(archive, only=()):
    folder = archive.parent / "deep/tool"
    folder.mkdir(parents=True)
    make_links(unpack(archive, folder, only, RUN), folder, archive.name)
    return folder


@posix_only
@pytest.mark.parametrize("kind", ["tar.gz", "tar.xz", "tar.bz2", "zip"])
def test_modes_and_inner_links_are_kept(tmp_path, kind):
    files = {"./bin/run": "#!/bin/sh\n", "lib/libx.so.1": "code", "docs/skipped": ""}
    links = {"lib/libx.so": "libx.so.1", "lib64": "lib", "bin/data": "../lib/libx.so"}
    folder = unpacked(pack(tmp_path / f"a.{kind}", files, links), only=["bin/*", "lib*"])
    assert (folder / "bin/data").read_text() == (folder / "lib64/libx.so").read_text() == "code"
    assert os.access(folder / "bin/run", os.X_OK) and not (folder / "docs").exists()
    assert not (folder / "lib/libx.so.1").stat().st_mode & 0o111


@posix_only
@pytest.mark.parametrize("kind", ["tar.gz", "zip"])
@pytest.mark.parametrize(
    ("files", "links"),
    [
        ({"../outside": "x"}, {}),
        ({"a/../../outside": "x"}, {}),
        ({"..\\outside": "x"}, {}),
        ({"/outside": "x"}, {}),
        ({"C:/outside": "x"}, {}),
        ({"up/outside": "x"}, {"up": ".."}),
        ({}, {"up": "/"}),
        ({}, {"back": "../tool"}),
        ({}, {"here": ".", "up": "here/.."}),
        ({}, {"a/here": "..", "a/here/up": "../outside"}),
        ({"file": "x", "file/inner": "y"}, {}),
    ],
)
def test_what_leaves_its_folder_or_contradicts_itself_is_refused(tmp_path, kind, files, links):
    with pytest.raises(InputError, match=f"a.{kind} is refused"):
        unpacked(pack(tmp_path / f"a.{kind}", files, links))
    assert os.listdir(tmp_path / "deep") == ["tool"]


@pytest.mark.parametrize(
    ("kind", "target", "complaint"),
    [
        (tarfile.LNKTYPE, "../../a.tar", "leaves its folder"),
        (tarfile.LNKTYPE, "absent", "not in it"),
        (tarfile.FIFOTYPE, "", "neither a file nor a link"),
    ],
)
def test_hard_links_and_devices_are_checked(tmp_path, kind, target, complaint):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        entry = tarfile.TarInfo("member")
        entry.type, entry.linkname = kind, target
        archive.addfile(entry)
    with pytest.raises(InputError, match=complaint):
        unpacked(tmp_path / "a.tar")


@pytest.mark.parametrize("kind", ["tar.gz", "tar.xz", "zip"])
def test_a_cut_off_archive_is_refused(tmp_path, kind):
    archive = pack(tmp_path / f"a.{kind}", {"file": os.urandom(50_000).hex()})
    archive.write_bytes(archive.read_bytes()[:20_000])
    with pytest.raises(InputError, match="is refused"):
        unpacked(archive)


def test_an_archive_that_grows_past_the_limit_is_refused_before_it_is_written(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("zeros", b"")
        archive.getinfo("zeros").file_size = 10**9
    with pytest.raises(InputError, match="limit of 250 MB"):
        unpacked(tmp_path / "a.zip")
    assert not os.listdir(tmp_path / "deep/tool")
