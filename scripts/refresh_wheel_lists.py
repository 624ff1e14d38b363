"""Rewrites the lists of prebuilt wheels in constraints/ from their hosts' listings.

    python scripts/refresh_wheel_lists.py [HOST[=FILE] ...]

Each `[[wheel_host]]` with a `list` names its `listing`: GitHub's releases as JSON, or any text with
addresses in it. FILE is a saved copy of that. A list whose listing cannot be read stays as it is.
Run it with the tool environment's Python.
"""

import json
import re
import sys
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path

from studio_installer.index.pages import package_file
from studio_installer.model.tables import WheelHost
from studio_installer.tables.loading import load_tables
from studio_installer.util.locations import constraints_folder


def addresses(listing: str) -> Iterator[str]:
    """Yields the address of each wheel in a listing, with its hash where the listing has one."""
    if not re.match(r"\s*\[\s*\{", listing):
        yield from re.findall(r"""https://[^\s"'<>()]+\.whl""", listing)
        return
    for release in json.loads(listing):
        for asset in () if release.get("draft") else release.get("assets", ()):
            algorithm, _, digest = (asset.get("digest") or "").partition(":")
            yield asset["browser_download_url"] + (
                f"#sha256={digest}" if algorithm == "sha256" else ""
            )


def lines_for(host: WheelHost, listing: str) -> list[str]:
    """Returns a host's list. Of two files with one name, the first counts."""
    by_name: dict[str, str] = {}
    for url in addresses(listing):
        file = package_file(url)
        endings = tuple(f"{tag}.whl" for tag in host.platform_tags) or ".whl"
        if file and file.name in host.packages and file.filename.endswith(endings):
            by_name.setdefault(file.filename, url)
    return [by_name[name] for name in sorted(by_name)]


def refresh(host: WheelHost, copy: str) -> bool:
    """Writes one list, and returns whether it could."""
    try:
        with open(copy, "rb") if copy else urllib.request.urlopen(host.listing, timeout=60) as file:
            lines = lines_for(host, file.read().decode())
        if not lines:
            raise ValueError("it names no wheel")
    except (OSError, ValueError, KeyError) as error:
        print(f"{host.name}: cannot use {copy or host.listing}: {error}", file=sys.stderr)
        return False
    path = Path(host.wheel_list)
    path.parent.mkdir(exist_ok=True)
    heading = f"# Written by scripts/refresh_wheel_lists.py from {host.listing}"
    path.write_text("\n".join([heading, *lines, ""]), "utf-8", newline="\n")
    print(f"{host.name}: {len(lines)} wheels")
    return True


def main(arguments: Sequence[str]) -> int:
    """Refreshes the named hosts, or all."""
    hosts = {
        row.name: row for row in load_tables([constraints_folder()]).wheel_hosts if row.listing
    }
    chosen = [argument.partition("=") for argument in arguments or hosts]
    if any(name not in hosts for name, _, _ in chosen):
        sys.exit(f"{__doc__}\nThe hosts are: {', '.join(hosts)}.")
    results = [refresh(hosts[name], copy) for name, _, copy in chosen]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
