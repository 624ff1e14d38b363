"""The cache of proofs. A proof is trusted only if no other user can have written its file."""

import contextlib
import os
import stat
import sys
from pathlib import Path

from studio_installer.model.errors import DiskError, InputError
from studio_installer.util.cache import discard_cached, is_ours_in_cache
from studio_installer.util.fields import MalformedError
from studio_installer.util.files import list_folder, write_atomically
from studio_installer.util.hashes import sha256_of_text
from studio_installer.verify.proof_file import read_proof, write_proof
from studio_installer.verify.proofs import Proof, ProofKey

_MAX_PROOFS = 50


class Proofs:
    """The proofs in a cache folder. A file that is damaged or not trusted is ignored."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._folder = cache / "proofs"

    def find(self, key: ProofKey) -> Proof | None:
        """Returns the proof for a key, or None if there is no usable one."""
        proof = _read_if_trusted(self._path(key))
        # Check the key, because anyone who can write to the folder can rename the files in it.
        return proof if proof is not None and proof.key == key else None

    def last_imported(self) -> tuple[str, ...]:
        """Returns the modules that the latest successful verification imported, in any venv."""
        for path in self._latest_first():
            if proof := _read_if_trusted(path):
                return proof.imported
        return ()

    def keep(self, proof: Proof) -> None:
        """Saves a proof, if the cache is writable, and deletes the oldest proofs over the limit."""
        path = self._path(proof.key)
        with contextlib.suppress(DiskError, OSError):
            write_atomically(path, write_proof(proof))
            path.chmod(0o600)
        for old in self._latest_first()[_MAX_PROOFS:]:
            discard_cached(self._cache, old)

    def discard(self, key: ProofKey) -> None:
        """Deletes a proof, because a later verification of the same files has failed."""
        discard_cached(self._cache, self._path(key))

    def _path(self, key: ProofKey) -> Path:
        return self._folder / sha256_of_text(" ".join(key))[:20]

    def _latest_first(self) -> list[Path]:
        times = {}
        for name in list_folder(self._folder):
            with contextlib.suppress(OSError):
                if not name.startswith(".") and is_ours_in_cache(f"proofs/{name}"):
                    times[self._folder / name] = (self._folder / name).stat().st_mtime_ns
        return sorted(times, key=lambda path: times[path], reverse=True)


def _read_if_trusted(path: Path) -> Proof | None:
    with contextlib.suppress(OSError, MalformedError, InputError), open(path, "rb") as file:
        if _only_this_user_can_write(path, os.fstat(file.fileno())):
            return read_proof(file.read(), path)
    return None


def _only_this_user_can_write(path: Path, status: os.stat_result) -> bool:
    if sys.platform == "win32":
        # Python cannot read a file's owner on Windows, but a user's profile folder is private.
        home = os.environ.get("USERPROFILE")
        return bool(home) and path.resolve().is_relative_to(Path(home or "").resolve())
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
