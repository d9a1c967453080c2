"""Two copies of a tiny project, from one text that marks the edit between them.

A line that starts with `-` is only in the old copy, and one with `+` only in the new. A line
`== path` starts another file.
"""

import textwrap

IMPORTS = """import asyncio, enum
from dataclasses import dataclass, field
from typing import Literal, NotRequired, Optional, TypedDict
from pydantic import BaseModel, Field
from temporalio import activity, worker, workflow
"""


def copies(folder, text):
    sides = folder / "old", folder / "new"
    for side, left_out in zip(sides, "+-", strict=True):
        side.mkdir()
        files = {"flows.py": (lines := [])}
        for line in textwrap.dedent(text).splitlines():
            if line.startswith("== "):
                lines = files[line[3:]] = []
            elif not line.startswith(left_out):
                lines.append(line[1:] if line.startswith(("+", "-")) else line)
        for name, lines in files.items():
            if any(lines):
                (side / name).parent.mkdir(parents=True, exist_ok=True)
                (side / name).write_text(IMPORTS + "\n".join(lines) + "\n")
    return sides


def line_at(root, location):
    file, _, number = location.rpartition(":")
    return (root / file).read_text().splitlines()[int(number) - 1].strip()
