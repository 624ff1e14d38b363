"""Unpacks a tar or zip archive, and refuses one that leaves its folder or is too large.

The standard library's own extraction drops the links and modes of a zip, has no limits, and checks
a tar's links only in its later releases.
"""

import lzma
import os
import posixpath
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import IO, Literal, NamedTuple

from studio_installer.model.errors import InputError
from studio_installer.model.layout import WINDOWS
from studio_installer.model.wording import human_size
from studio_installer.util.files import ancestors, make_executable, on_disk
from studio_installer.util.run import Run

_MOST_MEMBERS = 200_000
_MOST_BYTES = 8 * 10**9
_MOST_GROWTH = 100
_BYTES_ALWAYS_ALLOWED = 250 * 10**6
_LONGEST_PATH = 4096
_MALFORMED = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError),
    # These are for a zip that is encrypted, or compressed by an unknown method.
    *(RuntimeError, NotImplementedError),
    # A file is in the place of another member's folder, or the reverse.
    *(FileExistsError, NotADirectoryError, IsADirectoryError),
)


class _Member(NamedTuple):
    name: str
    kind: Literal["file", "folder", "symbolic link", "hard link", "special"]
    size: int
    is_executable: bool
    target: str
    open: Callable[[], IO[bytes] | None]


def unpack(archive: Path, folder: Path, only: Sequence[str], run: Run) -> dict[str, str]:
    """Unpacks the files, or `only` some. Returns the symbolic links, for `make_links`.

    No link is made before a tool's last archive is unpacked, so nothing is written through one.
    """
    try:
        return _unpack(archive, folder, only, run)
    except (*_MALFORMED, OSError) as error:
        # gzip and bzip2 report bad data as an OSError that has no number.
        if not isinstance(error, _MALFORMED) and error.errno is not None:
            raise
        raise _refusal(archive.name, f"{error!s:.200}") from error


def make_links(links: Mapping[str, str], folder: Path, title: str) -> None:
    """Makes symbolic links in a folder. Raises InputError if one of them leads out of it."""
    try:
        for path, target in links.items():
            joined = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
            if _leaves(joined) or "\\" in target or not links.keys().isdisjoint(ancestors(path)):
                raise ValueError(f"the link {path} leaves its folder")
        for path, target in links.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            _make_link(folder / path, target)
        # A link that looks harmless can still leave the folder by way of another.
        inside = Path(os.path.realpath(folder))
        for path in links:
            if not Path(os.path.realpath(folder / path)).is_relative_to(inside):
                raise ValueError(f"the link {path} leaves its folder")
    except _MALFORMED as error:
        raise _refusal(title, f"{error!s:.200}") from error


def _make_link(path: Path, target: str) -> None:
    if not WINDOWS:
        path.symlink_to(target)
    elif (path.parent / target).is_file():
        # Most users of Windows may not make symbolic links.
        shutil.copy2(path.parent / target, path)


def _unpack(archive: Path, folder: Path, only: Sequence[str], run: Run) -> dict[str, str]:
    limit = max(_BYTES_ALWAYS_ALLOWED, min(_MOST_GROWTH * archive.stat().st_size, _MOST_BYTES))
    links: dict[str, str] = {}
    total = 0
    for count, member in enumerate(_members(archive), 1):
        run.check_cancelled()
        path = _checked_path(member.name)
        is_wanted = not only or any(fnmatchcase(path, pattern) for pattern in only)
        original = (
            on_disk(folder, _checked_path(member.target)) if member.kind == "hard link" else ""
        )
        if original and is_wanted and not os.path.isfile(original):
            raise ValueError(f"{path} is a link to a file that is not in it")
        total += os.path.getsize(original) if original and is_wanted else member.size
        if count > _MOST_MEMBERS:
            raise ValueError(f"it has more than the limit of {_MOST_MEMBERS} files")
        if total > limit:
            raise ValueError(f"it unpacks to more than its limit of {human_size(limit)}")
        if member.kind == "special":
            raise ValueError(f"{path} is neither a file nor a link")
        if not is_wanted or member.kind == "folder":
            continue
        if member.kind == "symbolic link":
            links[path] = member.target
        elif original != on_disk(folder, path):
            content = open(original, "rb") if original else member.open()  # noqa: SIM115
            _write(content, on_disk(folder, path), is_executable=member.is_executable)
    return links


def _write(content: IO[bytes] | None, file: str, *, is_executable: bool) -> None:
    os.makedirs(os.path.dirname(file), exist_ok=True)
    assert content is not None
    with content, open(file, "wb") as output:
        shutil.copyfileobj(content, output, 1 << 20)
    if is_executable:
        make_executable(file)


def _checked_path(name: str) -> str:
    """Returns a member's path with forward slashes. Raises ValueError if it leaves the folder."""
    path = name.replace("\\", "/")
    if ".." in path.split("/") or _leaves(path) or (WINDOWS and ":" in path):
        raise ValueError(f"{name} leaves its folder")
    if len(path) > _LONGEST_PATH or any(len(os.fsencode(part)) > 255 for part in path.split("/")):
        raise ValueError(f"the name of {name:.60} is too long")
    return posixpath.normpath(path)


def _leaves(path: str) -> bool:
    return re.match(r"/|\w:|\.\.(/|$)", path) is not None


def _members(archive: Path) -> Iterator[_Member]:
    # A tar is tried first, as one that ends with a zip file also looks like a zip.
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            for entry in tar:
                yield _tar_member(tar, entry)
    elif zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                yield _zip_member(zipped, info)
    else:
        raise ValueError("it is neither a tar nor a zip archive")


def _tar_member(tar: tarfile.TarFile, entry: tarfile.TarInfo) -> _Member:
    is_executable = bool(entry.mode & stat.S_IXUSR)
    read = partial(tar.extractfile, entry)
    member = _Member(entry.name, "special", entry.size, is_executable, entry.linkname, read)
    if entry.isfile():
        return member._replace(kind="file")
    if entry.isdir():
        return member._replace(kind="folder")
    if entry.issym():
        return member._replace(kind="symbolic link")
    return member._replace(kind="hard link") if entry.islnk() else member


def _zip_member(zipped: zipfile.ZipFile, info: zipfile.ZipInfo) -> _Member:
    mode = info.external_attr >> 16
    read = partial(zipped.open, info)
    member = _Member(info.filename, "file", info.file_size, bool(mode & stat.S_IXUSR), "", read)
    if stat.S_ISLNK(mode):
        with read() as content:
            return member._replace(
                kind="symbolic link", target=content.read(_LONGEST_PATH).decode()
            )
    return member._replace(kind="folder") if info.filename.endswith(("/", "\\")) else member


def _refusal(title: str, why: str) -> InputError:
    return InputError(
        f"{title} is refused: {why}.", "Name another archive in the tool's row, or tell its makers."
    )
