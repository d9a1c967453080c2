"""The three stages of a patch: `patched()`, then `deprecate_patch()`, then neither."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tenantkit.model.verdict import Finding
from tenantkit.upgrade.source.guards import DEPRECATED, PATCHED

Patches = Mapping[tuple[str, str], str]
"""The location of each call, by its stage and its patch id."""

_CODE = "upgrade/patch-removed"


def answers_of(old: Patches, new: Patches) -> dict[str, bool]:
    """For each guard that only one revision has, whether the base's runs have its marker."""
    guards = {patch for stage, patch in old.keys() ^ new.keys() if stage == PATCHED}
    return {patch: (PATCHED, patch) in old or (DEPRECATED, patch) in old for patch in guards}


def removed_patches(workflow: str | None, old: Patches, new: Patches) -> Iterator[Finding]:
    """Which runs each removal strands.

    Temporal's own order strands only runs from before the base, so it gets a warning. Skipping a
    stage also strands the base's runs, whose marker the new code does not expect.
    """
    runs = f"open runs of {workflow or 'any workflow'}"
    for (stage, patch), location in old.items():
        if (stage, patch) in new or (PATCHED, patch) in new:
            continue
        if (DEPRECATED, patch) in new:
            yield Finding(
                _CODE,
                f"patched({patch!r}) is now deprecated, which strands {runs} that passed this "
                "point before the patch was deployed",
                severity="warning",
                location=new[DEPRECATED, patch],
            )
        elif stage == DEPRECATED:
            yield Finding(
                _CODE,
                f"deprecate_patch({patch!r}) was removed, which strands {runs} that passed this "
                "point before the patch was deprecated",
                severity="warning",
                location=location,
            )
        else:
            yield Finding(
                _CODE,
                f"patched({patch!r}) was removed, which strands {runs} that have passed this "
                "point: the base's have its marker, and older ones took the other branch",
                severity="inconclusive",
                location=location,
                likely=f"call workflow.deprecate_patch({patch!r}) in its place, and remove that "
                "once the runs from before then have closed",
            )
