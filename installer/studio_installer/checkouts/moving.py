"""Moves a checkout between two commits. Like git, it refuses rather than overwrite an edit."""

from studio_installer.checkouts.git import Git
from studio_installer.model.errors import InputError, NetworkError
from studio_installer.model.state import CheckoutMove


def move_checkout(git: Git, move: CheckoutMove, *, may_download: bool) -> None:
    """Moves the checkout and its submodules. Raises InputError if git refuses."""
    place = ("-B", move.branch_after) if move.branch_after else ("--detach",)
    complaint = git.change("checkout", "--no-overwrite-ignore", *place, move.after, "--")
    if complaint is None and git.ask("ls-files", "--", ":/.gitmodules"):
        complaint = _move_submodules(git, may_download=may_download)
    if complaint is not None:
        raise InputError(
            f"git cannot move {git.folder} to {move.after[:7]}:\n{complaint[-1500:]}",
            "Put those edits aside with `git stash`, or move those files away, and run this again.",
        )


def _move_submodules(git: Git, *, may_download: bool) -> str | None:
    """Checks out each submodule's commit. Returns git's complaint if it refuses."""
    git.change("submodule", "sync", "--recursive")
    update = ("submodule", "update", "--recursive", "--checkout")
    if not may_download:
        return git.change(*update, "--no-fetch")
    try:
        git.download(*update, "--init")
    except NetworkError as error:
        if "would be overwritten" not in error.message:
            raise
        return error.message.partition("\n")[2]
    return None
