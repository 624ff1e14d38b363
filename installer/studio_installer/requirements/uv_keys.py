"""Every setting of the pinned uv, grouped by what the installer does with it.

A test compares these lists with uv's own, so that no setting of a newer uv is overlooked.
"""

from collections.abc import Mapping
from typing import NamedTuple


class Keys(NamedTuple):
    """The keys of one of uv's tables."""

    honoured: tuple[str, ...]
    harmless: tuple[str, ...]
    """Keys that never change what is installed, and so are ignored."""
    refused: Mapping[str, str] = {}
    """Unsupported keys, each with its fix. A key whose value is false or empty is accepted."""

    @property
    def all(self) -> tuple[str, ...]:
        """The honoured, harmless and refused keys together."""
        return (*self.honoured, *self.harmless, *self.refused)


OF_EACH_PROJECT = (
    *("sources", "index", "conflicts", "package", "managed", "workspace"),
    *("default-groups", "dependency-groups", "dev-dependencies"),
)
"""The settings that apply in any member of a workspace. The others apply only at its root."""

SETTINGS = Keys(
    honoured=(
        *OF_EACH_PROJECT,
        *("index-url", "extra-index-url", "find-links", "no-index", "index-strategy"),
        *("proxy-index", "allow-insecure-host", "no-sources", "no-sources-package"),
        *("override-dependencies", "constraint-dependencies", "exclude-dependencies"),
        *("dependency-metadata", "prerelease", "prerelease-package", "environments"),
        *("exclude-newer", "exclude-newer-package"),
        *("no-build", "no-build-package", "no-binary", "no-binary-package"),
        *("build-constraint-dependencies", "extra-build-dependencies", "extra-build-variables"),
        *("config-settings", "config-settings-package", "no-build-isolation-package"),
    ),
    harmless=(
        # How uv caches, links and reinstalls.
        *("cache-dir", "cache-keys", "no-cache", "link-mode", "compile-bytecode"),
        *("reinstall", "reinstall-package"),
        *("concurrent-builds", "concurrent-downloads", "concurrent-installs"),
        # How it connects. If a connection needs one of these, that fails with its own error.
        *("native-tls", "system-certs", "offline", "keyring-provider"),
        *("http-proxy", "https-proxy", "no-proxy"),
        # How it locks for other machines than this one.
        *("fork-strategy", "required-environments", "minimum-libc-version"),
        # Where it finds Pythons.
        *("python-downloads", "python-downloads-json-url", "python-preference"),
        *("python-install-mirror", "pypy-install-mirror", "graalpy-install-mirror"),
        "pyodide-install-mirror",
        # Its other commands. `uv sync` does not read `pip` or `torch-backend` either.
        *("pip", "torch-backend", "audit", "add-bounds", "build-backend"),
        *("publish-url", "check-url", "trusted-publishing", "attestations"),
        *("required-version", "preview", "preview-features"),
        # The installer's builds get the chosen torch whenever they need it.
        "no-build-isolation",
    ),
    refused={
        "resolution": "Pin the releases that you want, or lock them with uv and pass --lock.",
        "upgrade": "Pass --upgrade when you want it.",
        "upgrade-package": "Pass --upgrade when you want it.",
        "require-build-hashes": "Give the hashes in build-constraint-dependencies instead.",
    },
)

INDEX = Keys(
    honoured=(
        *("name", "url", "explicit", "default", "format"),
        *("exclude-newer", "exclude-newer-package", "ignore-error-codes"),
    ),
    # `authenticate` is not needed, as credentials are always sent to an index that has some.
    harmless=(
        "authenticate",
        "cache-control",
        "hash-algorithm",
        "artifact-base-url",
        "publish-url",
    ),
)

INDEX_VARIABLES = Keys(
    honoured=(
        *("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"),
        *("UV_FIND_LINKS", "UV_INDEX_STRATEGY"),
    ),
    harmless=("UV_KEYRING_PROVIDER", "UV_DEFAULT_INDEX_IS_PROXY"),
    refused={"UV_PROXY_INDEX": "Pass that proxy's URL to --index-url."},
)
