"""The part of a shipped install.py that unpacks the installer from the zip at the end of the file.

It is copied in after the functions of install.py, so it too must parse on any Python.
"""

import os
import sys
import zlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator  # noqa: F401

PAYLOAD_LINE = "#: "
CHECKSUMS = "checksums.txt"


def unpacked(script, digest):
    # type: (str, str) -> str
    """Returns a private folder with the installer unpacked. Raises ValueError for a damaged zip."""
    failures = []
    for base in places():
        try:
            folder = os.path.join(private_folder(base), digest[:16])
            if not is_whole(folder):
                unpack(script, digest, folder)
            return folder
        except OSError as error:
            failures.append(error)
    raise failures[0]


def places():
    # type: () -> Iterator[str]
    """Yields the folders to try: in the specified cache, the default cache, then the temp folder.

    The last is for a home folder that is read-only.
    """
    named = os.environ.get("STUDIO_INSTALL_CACHE_DIR")
    for number, word in enumerate(sys.argv):
        # What follows `run` may be a program's option.
        if word == "run" and sys.argv[number - 1] != "--cache-dir":
            break
        if word.startswith("--cache-dir="):
            named = word.partition("=")[2]
        elif sys.argv[number - 1] == "--cache-dir":
            named = word
    home = os.path.expanduser("~")
    usual = os.environ.get("XDG_CACHE_HOME") or os.path.join(home, ".cache")
    if sys.platform == "win32":
        usual = os.environ.get("LOCALAPPDATA") or os.path.join(home, "AppData", "Local")
    elif sys.platform == "darwin":
        usual = os.path.join(home, "Library", "Caches")
    for cache in (named and os.path.abspath(os.path.expanduser(named)), usual):
        if cache and os.path.isabs(cache):
            subfolder = "" if os.path.basename(cache) == "studio-installer" else "studio-installer"
            yield os.path.join(cache, subfolder, "shipped")

    import tempfile

    user = ""
    if sys.platform != "win32":
        user = str(os.getuid())
    yield os.path.join(tempfile.gettempdir(), "studio-installer-shipped-" + user)


def private_folder(folder):
    # type: (str) -> str
    """Creates a folder, and raises if other users can write to it, because code is run from it."""
    if not os.path.isdir(folder):
        os.makedirs(folder, 0o700, True)
    status = os.lstat(folder)
    if sys.platform != "win32" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        raise OSError(folder + " can be changed by another user")
    return folder


def is_whole(folder):
    # type: (str) -> bool
    """Whether each unpacked file is intact. Cleaners delete files, and power cuts empty them."""
    try:
        with open(os.path.join(folder, CHECKSUMS), encoding="utf-8") as lines:
            listed = lines.read().split("\n")
        for checksum, name in (line.split(" ", 1) for line in listed[:-1]):
            with open(folder + os.sep + name, "rb", 0) as file:
                if zlib.crc32(file.read()) != int(checksum):
                    return False
    except (OSError, ValueError):
        return False
    return listed[-1] == "end"


def unpack(script, digest, folder):
    # type: (str, str, str) -> None
    """Unpacks the zip. Two runs may do so at once: each write is atomic, the checksums last."""
    import base64
    import hashlib
    import io
    import zipfile

    with open(script, encoding="utf-8") as lines:
        text = "".join(line[len(PAYLOAD_LINE) :] for line in lines if line.startswith(PAYLOAD_LINE))
    payload = base64.b64decode(text)
    if hashlib.sha256(payload).hexdigest() != digest:
        raise ValueError("its hash is wrong")
    archive = zipfile.ZipFile(io.BytesIO(payload))
    for name in archive.namelist():
        replace(os.path.join(folder, name), archive.read(name))
    listed = [str(entry.CRC) + " " + entry.filename + "\n" for entry in archive.infolist()]
    replace(os.path.join(folder, CHECKSUMS), ("".join(listed) + "end").encode())


def replace(path, data):
    # type: (str, bytes) -> None
    """Writes a file atomically."""
    draft = path + "." + str(os.getpid())
    os.makedirs(os.path.dirname(path), 0o700, True)
    try:
        with open(draft, "wb") as file:
            file.write(data)
        os.replace(draft, path)
    finally:
        if os.path.exists(draft):
            os.remove(draft)
