"""The cache of proofs. One is trusted only if nobody but this user can have written it."""

import contextlib
import os
import stat
import sys
from pathlib import Path

from studio_installer.model.errors import DiskError, InputError
from studio_installer.util.cache import discard_cached, is_ours_in_cache
from studio_installer.util.fields import MalformedError
from studio_installer.util.files import list_folder, write_whole
from studio_installer.util.hashes import sha256_of_text
from studio_installer.verify.proof_file import read_proof, write_proof
from studio_installer.verify.proofs import Proof, ProofKey

_KEPT = 50


class Proofs:
    """The proofs in a cache folder. A damaged or foreign one counts as none."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._folder = cache / "proofs"

    def find(self, key: ProofKey) -> Proof | None:
        """Returns the proof for a key."""
        proof = _read_if_trusted(self._path(key))
        # Whoever may write to the folder can rename our files.
        return proof if proof is not None and proof.key == key else None

    def last_imported(self) -> tuple[str, ...]:
        """Returns the modules that the latest verification imported, whatever it was of."""
        proofs = filter(None, map(_read_if_trusted, self._latest_first()))
        return next((proof.imported for proof in proofs), ())

    def keep(self, proof: Proof) -> None:
        """Saves a proof, if the cache can be written, and drops the oldest."""
        path = self._path(proof.key)
        with contextlib.suppress(DiskError, OSError):
            write_whole(path, write_proof(proof))
            path.chmod(0o600)
        for old in self._latest_first()[_KEPT:]:
            discard_cached(self._cache, old)

    def discard(self, key: ProofKey) -> None:
        """Forgets a proof that a later verification has contradicted."""
        discard_cached(self._cache, self._path(key))

    def _path(self, key: ProofKey) -> Path:
        return self._folder / sha256_of_text(" ".join(key))[:20]

    def _latest_first(self) -> list[Path]:
        times = {}
        for name in list_folder(self._folder):
            with contextlib.suppress(OSError):
                if not name.startswith(".") and is_ours_in_cache(f"proofs/{name}"):
                    times[self._folder / name] = (self._folder / name).stat().st_mtime_ns
        return sorted(times, key=times.__getitem__, reverse=True)


def _read_if_trusted(path: Path) -> Proof | None:
    with contextlib.suppress(OSError, MalformedError, InputError), open(path, "rb") as file:
        if _is_this_users_alone(path, os.fstat(file.fileno())):
            return read_proof(file.read(), path)
    return None


def _is_this_users_alone(path: Path, status: os.stat_result) -> bool:
    if sys.platform == "win32":
        # Python does not tell a file's owner there, but a user's own folder is closed to others.
        home = os.environ.get("USERPROFILE")
        return bool(home) and path.resolve().is_relative_to(Path(home or "").resolve())
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
