"""Every real-time limit of the harness. All follow from one option, the timeout."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta

_DEFAULT_TIMEOUT = 60.0


@dataclass(frozen=True)
class Limits:
    """Times are real seconds. A longer timeout raises them all in proportion."""

    timeout: float = _DEFAULT_TIMEOUT
    """How long a wait may go without progress."""

    @property
    def whole_wait(self) -> float:
        """How long a wait may last, however much progress it sees."""
        return 10 * self.timeout

    @property
    def jumps(self) -> int:
        """The time jumps after which a wait that has outlasted the timeout gives up."""
        return round(50 * self.timeout)

    @property
    def workflow_tasks(self) -> int:
        """The same for workflow tasks. By default, more than a real server allows one run."""
        return round(150 * self.timeout)

    @property
    def unrelated_jumps(self) -> int:
        """The jumps in a row that only other runs' timers need, before a wait gives up."""
        return round(self._scaled(2000))

    @property
    def rpc(self) -> timedelta:
        """One call to the server."""
        return timedelta(seconds=self._scaled(20))

    @property
    def server_start(self) -> float:
        """A local server's start."""
        return self._scaled(30)

    @property
    def download(self) -> float:
        """The test server's download."""
        return self._scaled(120)

    @property
    def real_wait(self) -> timedelta:
        """The longest timer that is waited out on a server that cannot skip time."""
        return timedelta(seconds=self._scaled(30))

    @property
    def grace(self) -> float:
        """How long to wait for work that is not observed, or that no workflow waits for."""
        return self._scaled(1.5)

    @property
    def patience(self) -> float:
        """How long to wait for something that is usually quick, but may never end."""
        return self._scaled(10)

    @property
    def short_patience(self) -> float:
        """The same, for a wait that must end well before the test's own gives up."""
        return min(self.patience, self.timeout / 2)

    @property
    def last_work(self) -> float:
        """How long an async activity may take to finish before a crash freezes it."""
        return self._scaled(0.5)

    @property
    def local_backoff(self) -> float:
        """How much back-off a local activity may use up. The SDK spends it in real time."""
        return self._scaled(2)

    @property
    def clean_up(self) -> float:
        """The limit for each step of stopping workers, and of explaining a failure."""
        return self._scaled(5)

    @property
    def silent_test(self) -> float:
        """How long a test that a command runs may make no progress. A wait's limit comes first."""
        return 2 * self.timeout + self.patience

    def _scaled(self, amount: float) -> float:
        """Raise a limit with the timeout. Lowering it would cause false findings."""
        return amount * max(1.0, self.timeout / _DEFAULT_TIMEOUT)
