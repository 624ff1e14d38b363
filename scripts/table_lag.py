"""Report where constraints/ lags behind a vendor index.

    python scripts/table_lag.py PAGE [PAGE ...]

Each PAGE is the URL of an index's torch listing, or a saved copy. Exits 1 if the tables lag.
Run it with the tool environment's Python (see docs/contributing.md).
"""

import sys
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from studio_installer.index.pages import listed_file

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "installer"))

from studio_installer.index.pages import parse_page
from studio_installer.model.packages import PackageFile
from studio_installer.model.tables import Tables
from studio_installer.model.versions import local_label, public_version, release_in
from studio_installer.tables.loading import load_tables
from studio_installer.torch.compatibility import release_for, row_for
from studio_installer.util.locations import constraints_folder

SYSTEMS = {"win": "windows", "macosx": "macos", "linux": "linux"}


def listed(page: str) -> list[PackageFile]:
    url = page if "://" in page else Path(page).absolute().as_uri()
    with urllib.request.urlopen(url, timeout=60) as response:
        body = response.read()
    links = parse_page(body, "json" if body.lstrip().startswith(b"{") else "html", url)
    return list(filter(None, map(listed_file, links)))


def lags(file: PackageFile, tables: Tables) -> Iterator[str]:
    version, name = public_version(file.version), local_label(file.version)
    python, _, platform_tag = file.filename.removesuffix(".whl").split("-")[-3:]
    floor = tables.package_named("torch")
    if (
        not name
        or not version.replace(".", "").isdecimal()
        or not release_in(version, floor.version if floor else "")
    ):
        return
    release, variant = release_for(version, tables), tables.variant_named(name)
    if version not in release.versions:
        yield f"release {version}: not in torch-releases.toml"
    elif python.startswith("cp3") and not release_in(f"3.{python[3:]}", release.python):
        yield f"release {version}: has wheels for Python 3.{python[3:]}"
    system = next((system for word, system in SYSTEMS.items() if word in platform_tag), None)
    platform = f"{system}-{'aarch64' if platform_tag.endswith(('aarch64', 'arm64')) else 'x86_64'}"
    if variant is None:
        yield f"variant {name}: in no table"
    elif system and platform_tag.endswith("64") and row_for(variant, version, platform) is None:
        yield f"variant {name}: no build row for {version} on {platform}"


def main(pages: list[str]) -> int:
    tables = load_tables([constraints_folder()])
    try:
        wheels = [
            file
            for page in pages
            for file in listed(page)
            if file.name == "torch" and file.is_wheel
        ]
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot read a listing: {error}")
    if not wheels:
        sys.exit(f"No torch wheel is listed.\n\n{__doc__}")
    found = sorted({line for file in wheels for line in lags(file, tables)})
    print("\n".join(found) or f"The tables cover all {len(wheels)} wheels.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
