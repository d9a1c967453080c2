"""Running one revision's tests, to record histories or to replay them."""

from __future__ import annotations

import pickle
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from tenantkit.model.errors import UsageError
from tenantkit.model.files import make_folder, write_file
from tenantkit.replay.rules import ReplayRules
from tenantkit.upgrade.pytest_process import Tests
from tenantkit.upgrade.recording import Recording
from tenantkit.upgrade.replay_plugin import Plan
from tenantkit.upgrade.revisions import refuse_foreign_code

_SAME_DATA = "--tenantkit-seed=1"
_RECORDING_SEED, _REPLAYING_SEED = 1, 2
_INSTALL = "If it needs other packages or generated files, give a --test-command that provides them"


class Revision:
    """A copy of the project."""

    def __init__(
        self, name: str, copy: Path, tests: Callable[..., Tests], on_progress: Callable[[str], None]
    ) -> None:
        self.name, self.copy = name, copy
        self._tests = tests
        self._on_progress = on_progress

    def record(self, folder: Path) -> Recording:
        """Run its tests and keep their histories in the folder, unless that has them already."""
        if not folder.is_dir():
            self._on_progress(f"recording the tests of {self.name}")
            try:
                make_folder(folder.parent)
                partial = Path(tempfile.mkdtemp(dir=folder.parent))
            except OSError as error:
                raise UsageError(f"cannot write to {folder.parent}: {error.strerror}") from None
            try:
                self._capture(partial)
                if not folder.is_dir():  # Another process may have finished first.
                    partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
        return Recording(folder)

    def replay(self, folders: Sequence[Path], rules: ReplayRules) -> Plan:
        """Replay on the workers that its tests build."""
        self._on_progress(f"replaying on {self.name}")
        file = self.copy.with_suffix(".plan")
        write_file(file, pickle.dumps(Plan(list(folders), rules)))
        tests = self._tests(self.copy, hash_seed=_REPLAYING_SEED)
        _, output = tests.run("replay", "--tenantkit-watch", f"--tenantkit-plan={file}", _SAME_DATA)
        plan: Plan = pickle.loads(file.read_bytes())
        if plan.results is None:
            raise UsageError(f"the tests of {self.name} do not run. {_INSTALL}.\n{output}")
        refuse_foreign_code(plan.sources, self.copy, self.name)
        return plan

    def _capture(self, folder: Path) -> None:
        status, output = self._tests(self.copy, hash_seed=_RECORDING_SEED).capture(
            folder, _SAME_DATA
        )
        recording = Recording(folder)
        if status not in (0, 1, 5) or not output:
            raise UsageError(f"the tests of {self.name} do not run. {_INSTALL}.\n{output}")
        if not recording.runs:
            raise UsageError(
                f"nothing was recorded: no passing test of {self.name} ran a workflow.\n{output}"
            )
        if status:
            raise UsageError(
                f"some tests of {self.name} fail, so their paths would go unchecked. To leave them "
                f"out, add: -- --deselect TEST\n{output}"
            )
        refuse_foreign_code(recording.all("sources"), self.copy, self.name)
