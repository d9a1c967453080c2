"""Controls over credentials that the platform has cached for longer than a scenario."""

from __future__ import annotations

from collections.abc import Set
from contextlib import AbstractContextManager
from functools import partial

from tenantkit.runtime.observers.outside.credentials import has_credential
from tenantkit.runtime.state.modules import as_before_any_case, is_left_behind


def is_cached(digests: Set[str]) -> bool:
    """Whether a case has left one of these credentials in a module or the environment."""
    return bool(digests) and is_left_behind(partial(has_credential, digests))


def uncached(digests: Set[str]) -> AbstractContextManager[None]:
    """Wrap a scenario, whose cases then have to get these credentials anew."""
    return as_before_any_case(partial(has_credential, digests))
