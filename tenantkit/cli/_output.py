"""The output and exit status of the commands that give a result for each history."""

from __future__ import annotations

import asyncio
import contextlib
import io
import sys
import time
from collections.abc import AsyncIterator, Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import click

from tenantkit.histories.result import HistoryResult
from tenantkit.report.annotations import format_annotation, is_on_github
from tenantkit.report.results_json import JsonResults
from tenantkit.report.results_junit import JunitResults
from tenantkit.report.results_text import Summary, format_unreadable
from tenantkit.report.text import printable

if TYPE_CHECKING:
    from tenantkit.report.html.histories import HistoriesReport

_Results = AsyncIterator[HistoryResult] | Generator[HistoryResult, None, None]
_REDRAW_SECONDS = 0.1


class Output:
    """Results go to standard output as they come, and progress to standard error."""

    def __init__(self, command: str, settings: Mapping[str, Any]) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        self._command = command
        self._stdout = sys.stdout
        self._summary = Summary()
        self._json = JsonResults(sys.stdout) if settings.get("format") == "json" else None
        self._junit = JunitResults(settings["junit"], command) if "junit" in settings else None
        self._count = 0
        self._drawn_at = 0.0
        self._on_terminal = sys.stderr.isatty()

    @property
    def is_text(self) -> bool:
        """Whether standard output is for people."""
        return self._json is None

    def skipped(self, path: str) -> None:
        """Report that a file in a folder was skipped."""
        click.echo(printable(f"skipped {path}: not a history"), err=True)

    def warn(self, text: str) -> None:
        """Say something about the run as a whole, which changes no result."""
        self._erase_progress()
        click.echo(printable(f"warning: {text}"), err=True)

    def say(self, text: str) -> None:
        """Write a block of text that is already safe to print."""
        self._erase_progress()
        self._stdout.write(f"{text}\n")

    def take(self, results: _Results, report: HistoriesReport | None = None) -> None:
        """Take every result, and then write the report."""

        def add(result: HistoryResult) -> None:
            self.add(result)
            if report:
                report.add(result)

        async def add_all(stream: AsyncIterator[HistoryResult]) -> None:
            async for result in stream:
                add(result)

        if isinstance(results, AsyncIterator):
            with contextlib.redirect_stdout(sys.stderr):  # The user's codec may print.
                asyncio.run(add_all(results))
        else:
            with contextlib.closing(results):
                for result in results:
                    add(result)
        if report:
            report.write()

    def add(self, result: HistoryResult, *, announce: bool = False) -> None:
        """Take one result. With `announce`, each new kind of failure gets a line at once."""
        self._count += 1
        for finding in self._summary.add(result):
            if announce and finding.fails:
                self._erase_progress()
                line = f"found {finding.code} in {result.source}: {finding.message}"
                click.echo(printable(line), self._stdout if self.is_text else sys.stderr)
        if self._junit:
            self._junit.add(result)
        if self._json:
            self._json.add(result)
        elif result.status == "unreadable":
            self.say(format_unreadable(result) + "\n")
        shares_screen = self._json is not None and self._stdout.isatty()
        due = time.monotonic() - self._drawn_at > _REDRAW_SECONDS
        if self._on_terminal and due and not shares_screen:
            self._stdout.flush()
            click.echo(f"\r{self._command}: {self._count} done\x1b[K", nl=False, err=True)
            self._drawn_at = time.monotonic()

    @property
    def has_only_set_aside(self) -> bool:
        """Whether there were histories, and none of them could be replayed."""
        return self._summary.has_only_set_aside

    def finish(
        self, *, others_are_replayed: bool = False, verdicts: Sequence[str] = ()
    ) -> NoReturn:
        """Write what is left, and exit with the status that the results call for.

        `verdicts` has a last line for each exit status.
        """
        self._erase_progress()
        if self._junit:
            self._junit.finish()
        if is_on_github():
            # The runner reads annotations from either stream.
            stream = self._stdout if self.is_text else sys.stderr
            for group in self._summary.groups.values():
                more = f" and {group.count - 1} more" if group.count > 1 else ""
                source = group.sources[0]
                line = format_annotation(group.finding, source=source, context=f"in {source}{more}")
                stream.write(f"{line}\n")
        if self._json:
            self._json.finish()
        else:
            self.say("\n\n".join(self._summary.blocks()))
        self._stdout.flush()
        if self.has_only_set_aside and not others_are_replayed:
            click.echo("Error: no history could be replayed, so nothing was checked", err=True)
            sys.exit(2)
        if verdicts:
            click.echo(
                verdicts[self._summary.exit_status], self._stdout if self.is_text else sys.stderr
            )
        sys.exit(self._summary.exit_status)

    def _erase_progress(self) -> None:
        if self._drawn_at:
            click.echo("\r\x1b[K", nl=False, err=True)
            self._drawn_at = 0.0
