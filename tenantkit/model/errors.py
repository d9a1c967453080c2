"""The errors that tenantkit raises, one per kind of remedy."""

from __future__ import annotations

import builtins
import difflib
from collections.abc import Iterable, Mapping, Sequence

from tenantkit.model.verdict import Finding, Verdict


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.7) -> str:
    """A suggestion to append to a message, or nothing."""
    close = difflib.get_close_matches(name, list(known), n=1, cutoff=cutoff)
    return f" Did you mean {close[0]!r}?" if close and close[0] != name else ""


class TenantkitError(Exception):
    """Base of every error that tenantkit raises."""


class UsageError(TenantkitError):
    """The test, adapter, policy or configuration is wrong, not the code under test."""


def listing_problems(head: str, problems: Mapping[str, str], at: str | None) -> UsageError:
    """One error for several mistakes, each given as its text and its cause. See `problems_in`."""
    listed = {f"  - {text}": f"{head} {cause}" for text, cause in problems.items()}
    error = UsageError("\n".join([head, *listed, *([f"  at {at}"] if at else [])]))
    vars(error)["_problems"] = listed
    return error


def problems_in(error: BaseException) -> Mapping[str, str]:
    """Each line of such an error that names a mistake, with a cause that other errors may share."""
    problems: Mapping[str, str] = getattr(error, "_problems", {})
    return problems


class ServerError(TenantkitError):
    """The Temporal server could not be found, started or reached, or it died."""


class NeedsTimeSkipping(TenantkitError):
    """The scenario has to skip time, and this server runs on real time."""


class CheckFailed(TenantkitError, AssertionError):
    """A check found a violation, or had too little evidence to pass."""

    verdicts: tuple[Verdict, ...]

    def __init__(self, message: str, verdicts: Sequence[Verdict] = ()) -> None:
        super().__init__(message)
        self.verdicts = tuple(verdicts)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The findings that made the checks fail."""
        return tuple(f for verdict in self.verdicts for f in verdict.findings if f.fails)

    @property
    def codes(self) -> frozenset[str]:
        """The codes of those findings."""
        return frozenset(finding.code for finding in self.findings)


class Inconclusive(CheckFailed):
    """No violation was found, but a check had too little evidence to pass."""


class Stuck(CheckFailed):
    """The scenario cannot finish. Without the harness it would have hung."""


PROGRAMMING_ERRORS = (AttributeError, ImportError, NameError, TypeError, TenantkitError)
"""Errors that mean a mistake in the code, and must not pass for the platform's refusal."""


def is_crash(error_type: str) -> bool:
    """Whether an activity that raises the class of this name has a bug, which no retry mends.

    A failed lookup counts here, though from an adapter's hook it may be a refusal.
    """
    kind = getattr(builtins, error_type, None)
    return isinstance(kind, type) and issubclass(kind, (*PROGRAMMING_ERRORS, IndexError, KeyError))


def how_to_install(extra: str) -> str:
    """By path, since the bare name would fetch whatever package has it on PyPI."""
    return f'run pip install "path/to/tenantkit[{extra}]", with the path of your checkout'
