"""Prepares a resolution for saving in a venv or a bundle, and completes it after loading."""

from studio_installer.model.credentials import in_all_text, without_credentials
from studio_installer.model.state import Resolution


def for_saving(resolution: Resolution) -> Resolution:
    """Returns a resolution without the credentials in its URLs."""
    cleaned = in_all_text(without_credentials, resolution)
    # A rule's variables are kept as they are: `rollback` sets them again, and the venv has them.
    return cleaned._replace(plan=cleaned.plan._replace(env=resolution.plan.env))


def after_loading(resolution: Resolution) -> Resolution:
    """Returns a loaded resolution with the fields of its plan that follow from the request."""
    request = resolution.request
    plan = resolution.plan._replace(
        verify_commands=request.verify or resolution.inputs.verify,
        skipped_checks=request.skip_checks,
    )
    return resolution._replace(plan=plan)
