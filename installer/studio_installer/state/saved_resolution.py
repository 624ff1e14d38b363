"""Prepares a resolution for saving in a venv or a bundle, and completes it after loading."""

from studio_installer.model.credentials import in_all_text, without_credentials
from studio_installer.model.state import Resolution


def for_saving(resolution: Resolution) -> Resolution:
    """Returns a resolution without the credentials in its URLs."""
    cleaned = in_all_text(without_credentials, resolution)
    # The environment variables of rules keep their values: `rollback` sets them again, and the venv
    # contains them anyway.
    return cleaned._replace(plan=cleaned.plan._replace(env=resolution.plan.env))


def after_loading(resolution: Resolution) -> Resolution:
    """Fills in the fields of a loaded plan that are not stored, as they follow from the request."""
    request = resolution.request
    plan = resolution.plan._replace(
        verify_commands=request.verify or resolution.inputs.verify,
        skipped_checks=request.skip_checks,
        addons=resolution.inputs.addons,
    )
    return resolution._replace(plan=plan)
