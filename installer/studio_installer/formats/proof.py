"""A proof's file in the cache."""

from studio_installer.formats.envelope import unwrap, wrap
from studio_installer.formats.fields import Fields
from studio_installer.model.evidence import Sought
from studio_installer.model.proofs import Proof, ProofKey

PROOF_FORMAT = 1


def write_proof(proof: Proof) -> bytes:
    """Returns the file that holds a proof."""
    data = {
        "key": proof.key._asdict(),
        "passed": sorted(proof.passed),
        "facts": proof.facts,
        "imported": proof.imported,
        "setting": proof.setting,
    }
    if proof.sought is not None:
        data["sought_modules"] = sorted(proof.sought.modules)
        data["sought_distributions"] = sorted(proof.sought.distributions)
        data["sought_programs"] = sorted(proof.sought.programs)
    return wrap(data, PROOF_FORMAT)


def read_proof(raw: bytes, where: object) -> Proof:
    """Reads a proof. Raises MalformedError for damage, InputError for a newer format."""
    fields = Fields(unwrap(raw, PROOF_FORMAT, where).data)
    key = fields.table("key")
    sought = None
    if fields.optional("sought_modules", list) is not None:
        sought = Sought(*(frozenset(fields.texts(f"sought_{part}")) for part in Sought._fields))
    return Proof(
        key=ProofKey(*(key.required(part, str) for part in ProofKey._fields)),
        passed=frozenset(fields.texts("passed")),
        facts=fields.required("facts", dict),
        imported=fields.texts("imported"),
        sought=sought,
        setting=fields.text("setting"),
    )
