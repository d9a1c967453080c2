"""Running one revision's tests, to record histories or to replay them."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tenantkit.histories.history import History
from tenantkit.histories.reader import read_histories
from tenantkit.model.errors import UsageError
from tenantkit.model.files import write_file
from tenantkit.replay.rules import ReplayRules
from tenantkit.upgrade.cache import recorded
from tenantkit.upgrade.plan import Answers, Plan, Replayed
from tenantkit.upgrade.pytest_process import Tests
from tenantkit.upgrade.recording import Recorded, Recording

_SAME_DATA = "--tenantkit-seed=1"
_RECORDING_SEED, _REPLAYING_SEED = 1, 2
_INSTALL = "If it needs other packages or generated files, give a --test-command that provides them"
# A busy machine can cause these, so they say nothing lasting about the code.
_BY_CHANCE = ("replay/timeout", "replay/workflow-stuck")


class Revision:
    """A copy of the project."""

    def __init__(
        self, name: str, copy: Path, tests: Callable[..., Tests], on_progress: Callable[[str], None]
    ) -> None:
        self.name, self.copy = name, copy
        self._tests = tests
        self._on_progress = on_progress

    def record(self, commit: str | None = None, given: Sequence[Path] = ()) -> Recording:
        """Its tests' histories and the given ones, with what its own code gets wrong about them.

        A commit's are cached.
        """
        tests, spare = self._tests(self.copy, hash_seed=_RECORDING_SEED), self._beside("recording")
        if commit is None or given:
            spare.mkdir()
            self._record(tests, spare, given)
            return Recording(spare)
        return Recording(recorded(tests, [commit], lambda into: self._record(tests, into), spare))

    def replay(
        self,
        recording: Recording,
        rules: ReplayRules,
        take: Callable[[Replayed], None],
        traced: Iterable[str] = (),
    ) -> None:
        """Replay on the workers that its tests build, and hand on each outcome as it comes."""
        self._on_progress(f"replaying on {self.name}")
        files = frozenset(str((self.copy / file).resolve()) for file in traced)
        plan, file = (
            Plan(recording.folder, rules, files, self._beside("answers")),
            self._beside("plan"),
        )
        write_file(file, pickle.dumps(plan))
        answers, left = Answers(plan.answers), set(recording.files)

        def read() -> None:
            for answer in answers.new():
                left.discard(answer.result.source)
                take(answer)

        options = "--tenantkit-report-only", f"--tenantkit-plan={file}", _SAME_DATA
        tests = self._tests(self.copy, hash_seed=_REPLAYING_SEED)
        _, output = tests.run("replay", *options, on_poll=read)
        read()
        if left:
            raise UsageError(f"the tests of {self.name} do not run. {_INSTALL}.\n{output}")

    def _beside(self, name: str) -> Path:
        return self.copy.with_suffix(f".{name}")

    def _record(self, tests: Tests, folder: Path, given: Sequence[Path] = ()) -> bool:
        """Gives whether the recording is whole, and so may be used again."""
        self._on_progress(f"recording the tests of {self.name}")
        status, output = tests.capture(folder, _SAME_DATA)
        none_loads = status == 1 and not given and _none_loads(Recording(folder))
        if status not in (0, 1, 5) or not output or none_loads:
            raise UsageError(f"the tests of {self.name} do not run. {_INSTALL}.\n{output}")
        for path in given:
            _add_files(path, self.copy, folder)
        recording = Recording(folder)
        if given and not recording.files:
            raise UsageError(f"no history could be read from {', '.join(map(str, given))}")
        if not recording.files:
            raise UsageError(
                f"nothing was recorded: no test of {self.name} ran a workflow. If its tests only "
                f"replay saved histories, give those with --histories.\n{output}"
            )
        codes: set[str] = set()

        def note_faults(answer: Replayed) -> None:
            result = answer.result
            faults = [(finding.code, finding.event_id) for finding in result.findings]
            recording.files[result.source].faults[Path(result.source).name] = faults
            codes.update(code for code, _ in faults)

        self.replay(recording, ReplayRules(), note_faults)
        for test in recording.tests:
            test.save(folder)
        return codes.isdisjoint(_BY_CHANCE) and not any(test.gap for test in recording.tests)


def _none_loads(recording: Recording) -> bool:
    return not recording.files and any("::" not in test.test for test in recording.tests)


def _add_files(path: Path, copy: Path, folder: Path) -> None:
    """Each history becomes a test of its own, under its file's name."""
    tests: dict[str, Recorded] = {}
    for one in read_histories(path):
        name = one.source.removeprefix(f"{copy}/")
        test = tests.setdefault(name, Recorded(name))
        if not isinstance(one, History):
            test.gap = f"cannot be read: {one.message}"
        test.save(folder, [one] if isinstance(one, History) else [])
