"""Results as JUnit XML, one test case a history."""

from __future__ import annotations

import re
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from tenantkit.histories.result import HistoryResult
from tenantkit.model.errors import UsageError
from tenantkit.model.files import Part, is_stream, write_file
from tenantkit.report.results_text import format_result
from tenantkit.report.text import printable

# The two characters that XML forbids and `printable` lets through.
_NOT_XML = re.compile("[\ufffe\uffff]")


class JunitResults:
    """A failing finding is a failure, and something that could not be checked is an error."""

    def __init__(self, file: Path, command: str) -> None:
        self._file = file
        self._command = command
        self._counts: Counter[int] = Counter()
        self._source, self._repeats = "", 0
        # A wrong path should fail now, and an interrupted run must leave no stale report.
        if not is_stream(file):
            self._write("<!-- tenantkit: the run did not finish -->\n")
        # The totals come first in the file, so the cases wait on disk.
        self._cases = tempfile.TemporaryFile()  # noqa: SIM115

    def add(self, result: HistoryResult) -> None:
        """Add one test case."""
        self._repeats = self._repeats + 1 if result.source == self._source else 1
        self._source = result.source
        name = result.source + (f" [{self._repeats}]" if self._repeats > 1 else "")
        case = Element("testcase", classname=f"tenantkit.{self._command}", name=printable(name))
        self._counts[result.exit_status] += 1
        output = [printable(note) for note in result.notes]
        if result.exit_status:
            failing = [finding for finding in result.findings if finding.fails]
            worst = min(failing, key=lambda finding: finding.severity != "violation")
            tag = "failure" if result.exit_status == 1 else "error"
            problem = SubElement(case, tag, type=worst.code, message=printable(worst.message))
            problem.text = format_result(result)
        elif result.is_set_aside:
            SubElement(case, "skipped", message=printable(result.findings[0].message))
        elif result.findings:
            output.insert(0, format_result(result))
        if output:
            SubElement(case, "system-out").text = "\n".join(output)
        self._cases.write(_NOT_XML.sub("\ufffd", tostring(case, "unicode")).encode() + b"\n")

    def finish(self) -> None:
        """Write the file."""
        tests, failures, errors = self._counts.total(), self._counts[1], self._counts[2]
        totals = f'tests="{tests}" failures="{failures}" errors="{errors}"'
        with self._cases as cases:
            self._write(
                f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites {totals}>\n'
                f'<testsuite name="tenantkit {self._command}" {totals}>\n',
                cases,
                "</testsuite>\n</testsuites>\n",
            )

    def _write(self, *parts: Part) -> None:
        try:
            write_file(self._file, *parts)
        except OSError as error:
            raise UsageError(f"cannot write {self._file}: {error.strerror}") from None
