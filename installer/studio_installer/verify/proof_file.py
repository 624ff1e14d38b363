"""Reads and writes the file in which a proof is cached."""

from studio_installer.util import schema
from studio_installer.util.envelope import unwrap, wrap
from studio_installer.verify.proofs import Proof

PROOF_FORMAT = 1


def write_proof(proof: Proof) -> bytes:
    """Returns the contents of a proof's file."""
    return wrap(schema.dump(proof), PROOF_FORMAT)


def read_proof(raw: bytes, where: object) -> Proof:
    """Reads a proof. Raises MalformedError for damage, InputError for a newer format."""
    return schema.load_stored(Proof, unwrap(raw, PROOF_FORMAT, where).data)
