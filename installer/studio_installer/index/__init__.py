"""Lists and downloads packages: settings, HTTP, downloads, the store and the catalog.

Code outside this package imports only the names below.
"""

from studio_installer.index.catalog import Catalog, CatalogLimits, OpenCatalog
from studio_installer.index.client import Index, open_index
from studio_installer.index.for_goal import constraints_in, index_for, pip_constraints
from studio_installer.index.locked import Fetched, download_sizes, fetch_locked
from studio_installer.index.other_wheels import OtherWheels
from studio_installer.index.pages import package_file
from studio_installer.index.pinned import pinned_wheel
from studio_installer.index.standing import LockedFileStatus, status_of_locked
from studio_installer.index.wheel_metadata import metadata_of_local_wheel

__all__ = [
    "Catalog",
    "CatalogLimits",
    "Fetched",
    "Index",
    "LockedFileStatus",
    "OpenCatalog",
    "OtherWheels",
    "constraints_in",
    "download_sizes",
    "fetch_locked",
    "index_for",
    "metadata_of_local_wheel",
    "open_index",
    "package_file",
    "pinned_wheel",
    "pip_constraints",
    "status_of_locked",
]
