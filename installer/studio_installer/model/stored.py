"""Marks for the fields of records that are saved in files.

A record is stored field by field, under the fields' own names. Annotate a field to change that:

    grounds: Annotated[str, StoredAs("evidence")] = ""
    evict: Annotated[frozenset[str], NOT_STORED] = frozenset()
"""

from typing import NamedTuple


class StoredAs(NamedTuple):
    """The key of a field in files. With it, a field can be renamed and old files still open."""

    key: str | None


NOT_STORED = StoredAs(None)
"""The field is never written, and gets its default when the record is read."""
