"""Copying a test platform with a few lines changed, and importing the copy."""

import importlib
import itertools
import re
import shutil
from pathlib import Path

_copies = itertools.count()


def variant(platform, edits, folder, monkeypatch):
    """The adapter of a copy in which each `right` text, found exactly once, is made `wrong`."""
    name = f"{platform}_variant_{next(_copies)}"
    ignored = shutil.ignore_patterns("__pycache__")
    copy = shutil.copytree(Path(__file__).parent / platform, folder / name, ignore=ignored)
    sources = {path: path.read_text(encoding="utf-8") for path in copy.glob("*.py")}
    for right, wrong in edits.items():
        [path] = [path for path, source in sources.items() for _ in range(source.count(right))]
        # A replacement of several lines continues at the indentation of the line that it is on.
        indent = re.search(rf"^( *).*{re.escape(right)}", sources[path], re.MULTILINE)[1]
        sources[path] = sources[path].replace(right, wrong.replace("\n", f"\n{indent}"))
    for path, source in sources.items():
        path.write_text(source, encoding="utf-8")
    monkeypatch.syspath_prepend(folder)
    return importlib.import_module(f"{name}.full_adapter").Platform()
