"""Once an adapter's clean run has failed, its other rules fail with that and run nothing."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import replace
from types import TracebackType
from typing import NamedTuple

from tenantkit.model.errors import NeedsTimeSkipping
from tenantkit.model.verdict import Verdict, worst_status
from tenantkit.suites.engine.lab import Lab, NotChecked, RuleEnded
from tenantkit.suites.engine.ledger import Keep

__tracebackhide__ = True

Work = Callable[[Lab], Awaitable[None]]
_NOT_RUN = Verdict("suite", notes=("the rule did not run, since the adapter's clean run fails",))


class _Failure(NamedTuple):
    lab: Lab
    error: Exception | None = None
    traceback: TracebackType | None = None


class UncleanRuns(dict[Hashable, _Failure]):
    """The failures of one adapter's clean runs. No rule can hold without such a run."""

    def guard(self, rule: Work, clean_run: Work, key: Hashable) -> Work:
        """The rule, unless the clean run is known to fail. `key` is all else that may matter."""

        async def guarded(lab: Lab) -> None:
            kind = (key, replace(lab.settings, rerun=""), repr(lab.options))
            if failure := self.get(kind):
                lab.absorb(failure.lab)
                lab.add(_NOT_RUN)
                if failure.error is not None:
                    raise failure.error.with_traceback(failure.traceback)
                return
            error = None
            try:
                await rule(lab)
            except (NotChecked, NeedsTimeSkipping):
                raise
            except Exception as raised:
                error = raised
            has_failed = error is not None or worst_status(lab.verdicts) != "held"
            if has_failed and (failure := await _failure_of(clean_run, lab)):
                self[kind] = failure
                if type(error) is type(failure.error):  # The text may differ by tenant.
                    error = failure.error
            if error is not None:
                raise error

        return guarded


async def _failure_of(clean_run: Work, lab: Lab) -> _Failure | None:
    """A clean run that went well is cached. One that did not has to fail a second time."""
    with lab.apart(Keep.NOTHING) as own:
        try:
            await clean_run(own)
        except (NotChecked, NeedsTimeSkipping):
            return None
        except RuleEnded:
            return None if worst_status(own.verdicts) == "held" else _Failure(own)
        except Exception as error:
            return _Failure(own, error, error.__traceback__)
    return None


def is_alike(one: object, other: object) -> bool:
    """Whether two adapters are of one class, with equal attributes, as each suite's own may be."""
    with contextlib.suppress(Exception):
        return one is other or (type(one) is type(other) and bool(vars(one) == vars(other)))
    return False
