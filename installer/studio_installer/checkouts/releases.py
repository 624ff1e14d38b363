"""Finds the commit that `update` would move a studio's checkout to."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from studio_installer.checkouts.git import Git
from studio_installer.model.errors import InputError
from studio_installer.model.project import UpdateSettings
from studio_installer.model.results import News
from studio_installer.model.state import CheckoutMove
from studio_installer.model.versions import is_prerelease, parse_version, version_order

_NOTES_SHOWN = 50


def find_update(
    git: Git, settings: UpdateSettings, *, patience: float | None = None
) -> tuple[News, CheckoutMove | None]:
    """Fetches, and returns what is new with the move that would take it. No file is changed.

    `patience` limits the seconds until the remote first answers, but not the download.
    """
    current, branch = git.head, git.branch
    # The folder may merely lie inside some other repository, such as one of a home folder.
    if current is None or git.ask("ls-files", "--error-unmatch", "pyproject.toml") is None:
        raise InputError(
            f"{git.folder} is not a git checkout, so it cannot be updated.",
            "Make it one, with the studio's address for URL: `git init`, "
            "`git remote add origin URL`, `git fetch`, "
            "and `git checkout -f main`, which replaces edits of the studio's files.",
        )
    remote = (branch and git.ask("config", f"branch.{branch}.remote")) or "origin"
    if patience:
        git.download("ls-remote", "--", remote, "HEAD", seconds=patience)
    if settings.tags:
        target = _newest_release(git, remote, settings.tags)
    else:
        target = _upstream(git, remote)
    if target is None or git.is_ancestor(target, current):
        return News(current), None
    is_ahead = git.is_ancestor(current, target)
    if not is_ahead and not (settings.tags and _is_published(git, current)):
        raise InputError(
            f"{git.folder} has commits of its own, so it cannot simply move forward.",
            "Merge the new ones with `git pull`, and then run the installer.",
        )
    titles = git.ask("log", f"-{_NOTES_SHOWN}", "--format=%s", f"{current}..{target}") or ""
    move = CheckoutMove(str(git.folder), current, target, branch, branch if is_ahead else None)
    return News(current, target, tuple(titles.splitlines())), move


def highest_release(tags: Iterable[str], pattern: str) -> str | None:
    """Returns the tag with the highest final version among those that match a glob pattern."""
    versions = {tag: re.sub(r"^\D*", "", tag) for tag in tags if fnmatchcase(tag, pattern)}
    finals = [
        tag for tag, text in versions.items() if parse_version(text) and not is_prerelease(text)
    ]
    return max(finals, key=lambda tag: version_order(versions[tag]), default=None)


def _upstream(git: Git, remote: str) -> str | None:
    if git.ask("rev-parse", "--verify", "@{upstream}") is None:
        raise InputError(
            f"{git.folder} is not on a branch that follows a remote one.",
            "Check out the studio's main branch with git, and run this again.",
        )
    git.download("fetch", "--no-recurse-submodules", "--", remote)
    return git.ask("rev-parse", "--verify", "@{upstream}")


def _newest_release(git: Git, remote: str, pattern: str) -> str | None:
    """Returns the commit of the highest release, unless the checkout is at that or a later one."""
    listed = git.download("ls-remote", "--tags", "--refs", "--", remote)
    reached = (git.ask("tag", "--merged", "HEAD") or "").splitlines()
    tag = highest_release([*reached, *re.findall(r"\trefs/tags/(\S+)", listed)], pattern)
    if tag is None or tag in reached:
        return None
    # A shallow clone of one tag fetches no other unless it is named.
    git.download(
        "fetch", "--no-recurse-submodules", "--", remote, f"+refs/tags/{tag}:refs/tags/{tag}"
    )
    return git.ask("rev-parse", "--verify", f"refs/tags/{tag}^{{commit}}")


def _is_published(git: Git, commit: str) -> bool:
    """Whether a tag or a remote branch has a commit, so that leaving it loses nothing."""
    return bool(
        git.ask("for-each-ref", "--count=1", "--contains", commit, "refs/tags", "refs/remotes")
    )
