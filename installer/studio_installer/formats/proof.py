"""A proof's file in the cache."""

from studio_installer.formats.envelope import unwrap, wrap
from studio_installer.formats.fields import Fields
from studio_installer.model.proofs import Proof, ProofKey

PROOF_FORMAT = 1


def write_proof(proof: Proof) -> bytes:
    """Returns the file that holds a proof."""
    data = {
        "key": proof.key._asdict(),
        "passed": sorted(proof.passed),
        "facts": proof.facts,
        "imported": proof.imported,
    }
    return wrap(data, PROOF_FORMAT)


def read_proof(raw: bytes, where: object) -> Proof:
    """Reads a proof. Raises MalformedError for damage, InputError for a newer format."""
    fields = Fields(unwrap(raw, PROOF_FORMAT, where).data)
    key = fields.table("key")
    return Proof(
        key=ProofKey(*(key.required(part, str) for part in ProofKey._fields)),
        passed=frozenset(fields.texts("passed")),
        facts=fields.required("facts", dict),
        imported=fields.texts("imported"),
    )
