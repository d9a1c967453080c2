"""The page of finding codes. `python -m tests.docs.findings_page` writes it."""

from pathlib import Path

from tenantkit.model.codes import topics

PAGE = Path(__file__).parents[2] / "docs/findings.md"
HEAD = """<!-- Generated from tenantkit/model/codes.toml by tests/docs/findings_page.py. -->

# Finding codes

Each finding says what to fix, and so does `tenantkit explain CODE`. Codes are permanent.

A finding is a violation unless it says *inconclusive*, which means that there was too little
evidence. Both fail a test. A *warning* fails nothing. Which kinds of replay drift fail is
[a setting](replay.md).
"""


def page():
    parts = [HEAD]
    for title, codes in topics().items():
        parts += [f"## {title}\n", *([f"{codes.pop('intro')}\n"] if "intro" in codes else [])]
        parts.append("".join(f"- `{code}`: {row['meaning']}\n" for code, row in codes.items()))
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
