"""Reads where pip or uv got a package that was installed from a URL or a folder."""

import json
from pathlib import Path

from packaging.direct_url import DirectUrl, DirectUrlValidationError

from studio_installer.adoption.requests import Origin
from studio_installer.model.credentials import without_credentials
from studio_installer.model.installed import Dist
from studio_installer.model.packages import LockedPackage
from studio_installer.model.urls import filename_of, local_path
from studio_installer.util.files import read_or_empty


def read_origin(root: Path, dist: Dist) -> Origin | None:
    """Returns a package's origin, or None if it has none from which it could be installed again."""
    try:
        direct = DirectUrl.from_dict(
            json.loads(read_or_empty(root / dist.info / "direct_url.json"))
        )
    except (ValueError, AttributeError, DirectUrlValidationError):
        return None
    url = without_credentials(direct.url)
    if (path := local_path(url)) and not path.exists():
        return None
    entry = LockedPackage(dist.name, dist.version, "archive", url, subdirectory=direct.subdirectory)
    fragment = f"#subdirectory={direct.subdirectory}" if direct.subdirectory else ""
    if (vcs := direct.vcs_info) and vcs.vcs == "git":
        revision = f"@{vcs.requested_revision}" if vcs.requested_revision else ""
        line = f"{dist.name} @ git+{url}{revision}{fragment}"
        return Origin(line, entry._replace(kind="vcs", commit=vcs.commit_id))
    if (folder := direct.dir_info) and path:
        line = f"-e {path}" if folder.editable else f"{dist.name} @ {url}"
        return Origin(line, entry._replace(kind="directory", editable=bool(folder.editable)))
    if (archive := direct.archive_info) and (sha256 := (archive.hashes or {}).get("sha256")):
        entry = entry._replace(filename=filename_of(url), sha256=sha256)
        return Origin(f"{dist.name} @ {url}{fragment}", entry)
    return None
