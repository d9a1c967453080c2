"""Sharing the time among the tests, and the paths among pytest's processes."""

from __future__ import annotations

import hashlib
from pathlib import Path

_SECONDS = 50.0
_SECONDS_A_TEST = 1.0
_MOST_FOR_ONE_TEST = 25.0
_EAGERNESS = 3
"""Many of the tests to come will repeat a path, so one may take this many even shares."""
_LEAST_FOR_A_PATH = 3.0
"""With less, most of the time would go into the undisturbed rerun that each path needs first."""


def share_of_a_path(seconds: float, paths: int) -> float:
    """What the first of a test's remaining paths may take of its remaining seconds."""
    return max(seconds / paths, min(seconds, _LEAST_FOR_A_PATH))


class Budget:
    """One process's time. By default 50 seconds, or a second a test if that is more."""

    def __init__(self, seconds: float | None) -> None:
        self._given = seconds
        self._spent = 0.0
        self._watched = 0

    def share(self, tests_left: int) -> float:
        """The seconds for the next test, after which this many more may run workflows."""
        self._watched += 1
        whole = max(_SECONDS, _SECONDS_A_TEST * self._watched)
        left = (whole if self._given is None else self._given) - self._spent
        share = left * _EAGERNESS / (tests_left + _EAGERNESS)
        return min(share, _MOST_FOR_ONE_TEST) if self._given is None else share

    def spend(self, seconds: float) -> None:
        """Note what a test took."""
        self._spent += seconds


class Claims:
    """What has been tried by any of xdist's workers, as empty files in one folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def take(self, *key: object) -> bool:
        """Whether this is the first to ask."""
        try:
            self._file(key).touch(exist_ok=False)
        except FileExistsError:
            return False
        except OSError:  # The folder is on the controller's machine.
            return True
        return True

    def is_taken(self, *key: object) -> bool:
        """Without taking it."""
        return self._file(key).exists()

    def release(self, *key: object) -> None:
        """Let another test try."""
        self._file(key).unlink(missing_ok=True)

    def _file(self, key: object) -> Path:
        return self._folder / hashlib.sha256(ascii(key).encode()).hexdigest()
