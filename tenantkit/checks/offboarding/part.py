"""What an adapter says of deleting a tenant."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta


@dataclass(frozen=True, kw_only=True)
class Offboarding:
    """What a deletion promises. With it, a write by a step that was in flight is a violation."""

    within: timedelta = timedelta(0)
    """How long a deletion may go on after `delete_tenant` returns. By default, for as long as the
    workflows that it started do.
    """
    keeps: Sequence[str] = ()
    """Globs of the tables, buckets, folders, files, stores' URLs and effects' keys to keep."""
