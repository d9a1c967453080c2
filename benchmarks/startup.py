"""What the plugin costs a pytest run that does not use it."""

from __future__ import annotations

import tempfile
from pathlib import Path

from benchmarks.timing import Row, in_turns


def measure() -> list[Row]:
    """One row."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_plain.py").write_text("def test_plain():\n    assert 1 + 1 == 2\n")
        # Without other plugins, whose own start-up varies by more than is being measured.
        alone = ["--disable-plugin-autoload"]
        loaded, disabled = in_turns([*alone, "-p", "tenantkit"], alone, 31, Path(folder))
    return [
        (
            "a run that does not use the plugin, against it disabled",
            loaded * 1e3,
            disabled * 1e3,
            "ms",
        )
    ]
