"""Hashes of files and of text."""

import base64
import hashlib
from pathlib import Path


def sha256_of(path: str | Path) -> str:
    """Returns a file's SHA-256 in hex."""
    return digest_of(path, "sha256").hex()


def digest_of(path: str | Path, algorithm: str) -> bytes:
    """Returns a file's hash by any algorithm of hashlib."""
    digest = hashlib.new(algorithm)
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.digest()


def sha256_of_text(data: str | bytes) -> str:
    """Returns the SHA-256 of text or bytes in hex."""
    raw = data.encode("utf-8", "surrogatepass") if isinstance(data, str) else data
    return hashlib.sha256(raw).hexdigest()


def record_hash(path: str | Path) -> str:
    """Returns a file's SHA-256 in the encoding of a RECORD."""
    return as_in_record(digest_of(path, "sha256"))


def record_hash_of(data: bytes) -> str:
    """Returns the SHA-256 of some bytes in the encoding of a RECORD."""
    return as_in_record(bytes.fromhex(sha256_of_text(data)))


def as_in_record(digest: bytes) -> str:
    """Encodes a hash as a wheel's RECORD does: in URL-safe base64, without padding."""
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
