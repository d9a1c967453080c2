"""One way to disturb a recording, and all those that a recording allows."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from tenantkit.model.errors import UsageError
from tenantkit.runtime.rerun.recording import Recording, Turn

Kind = Literal[
    "none",
    "fail-for-good",
    "cancel",
    "timer-first",
    "early-message",
    "repeat-message",
    "message-during",
    "end-last",
    "end-together",
    "suggest-continue",
]
_EVERYWHERE = ("none", "end-last", "end-together", "suggest-continue")
FIRST_TASK = -1
"""The position before every turn: with the workflow's first task."""


@dataclass(frozen=True)
class Disturbance:
    """Plain data. The kinds are those of `Fault`, with a cancellation and a timer besides."""

    kind: Kind
    at: int | None = None
    """The position of a turn; for `suggest-continue`, a workflow task. None means everywhere."""
    message: str = ""
    """The signal or update of which one more is sent."""
    also: tuple[int, ...] = ()
    """More positions, where several of a kind share a scenario."""

    @property
    def may_share(self) -> bool:
        """A correct workflow follows its recording after a repeat, so the next can come too."""
        return self.kind == "repeat-message" and not self.message

    def validate(self, recording: Recording) -> None:
        """Refuse one that cannot apply to this recording."""
        if self.kind not in get_args(Kind):
            raise UsageError(f"{self.kind!r} is no disturbance; choose from {get_args(Kind)}")
        count, at = len(recording.turns), self.at
        if at is None:
            fits = self.kind in _EVERYWHERE
        elif self.kind in ("fail-for-good", "end-last", "end-together"):
            fits = 0 <= at < count and recording.turns[at].is_step
        elif self.kind == "early-message" or (self.kind == "repeat-message" and at >= 0):
            fits = 0 <= at < count and recording.turns[at].is_message
        elif self.kind == "suggest-continue":
            fits = at > 0
        else:
            fits = FIRST_TASK <= at <= count and bool(self.message) == ("message" in self.kind)
        if not fits:
            raise UsageError(f"the recording has no place for {self}")

    def sentence(self, recording: Recording) -> str:
        """What happens, to follow "when"."""
        turns, at = recording.turns, self.at
        if self.kind == "suggest-continue":
            task = "every workflow task" if at is None else f"workflow task {at}"
            return f"continue-as-new is suggested at {task}"
        if self.kind == "end-together":
            return "parallel steps end in one workflow task"
        if at is None:
            is_calm = self.kind == "none"
            return "nothing is disturbed" if is_calm else "parallel steps end in the other order"
        name, where = turns[at].name if 0 <= at < len(turns) else "", _where(turns, at)
        return {
            "fail-for-good": f"{name} fails permanently",
            "cancel": f"the run is cancelled {where}",
            "timer-first": f"a timer fires {where}",
            "early-message": f"{name} comes early, before the workflow waits for it",
            "repeat-message": f"{self.message or name} comes twice{f' {where}' * (at < 0)}",
            "message-during": f"a stray {self.message} comes {where}",
            "end-last": f"{name} ends after the steps that run beside it",
        }[self.kind]


def _where(turns: Sequence[Turn], at: int) -> str:
    if at == FIRST_TASK:
        return "with the first workflow task"
    if at >= len(turns):
        return "in the last wait"
    if turns[at].is_step:
        return f"during {turns[at].name}"
    return f"in the wait for {turns[at].name or f'a {turns[at].kind}'}"


def parallel_steps(recording: Recording) -> list[Turn]:
    """Those that ended, in that order."""
    steps = (turn for turn in recording.turns if turn.is_step and turn.kind != "local")
    ended = [step for step in steps if step.ending in ("Completed", "Failed")]
    return [step for step in ended if any(other in ended for other in recording.beside(step))]


def disturbances_of(
    recording: Recording,
    *,
    bare_signals: Collection[str],
    asks: Sequence[int] = (),
    others_ask: bool = False,
    guarded: Collection[Turn] = (),
) -> dict[Disturbance, int]:
    """Each with its rank: the lower, the likelier it is to find something.

    `asks` are the tasks in which the first run asks whether to continue as new, and `others_ask`
    if a child or a successor does. `bare_signals` take no arguments, so they can be sent though no
    test has. The failure or cancellation of a `guarded` step leads into an `except` or a `finally`,
    where untested code is likeliest.
    """
    found = {Disturbance("suggest-continue"): 0} if others_ask else {}
    for disturbance, rank in _ranked(recording, asks, bare_signals):
        if disturbance.kind in ("fail-for-good", "cancel"):
            step = recording.turns[disturbance.at or 0 :][:1]
            rank += -2 if step and step[0] in guarded else 1
        found.setdefault(disturbance, rank)
    return found


def _ranked(
    recording: Recording, asks: Sequence[int], bare_signals: Collection[str]
) -> Iterator[tuple[Disturbance, int]]:
    turns = recording.turns
    spots = _spots(turns)
    messages = {n: rank for n, rank in spots.items() if turns[n].is_message}
    pauses = {n: rank for n, rank in spots.items() if _is_a_pause(recording, n)}
    if recording.is_open_ended:
        pauses[len(turns)] = 0
    steps = [n for n in pauses if n < len(turns) and turns[n].is_step]
    names = dict.fromkeys(turns[n].name for n in messages)
    for n, task in enumerate(asks):
        yield (
            Disturbance("suggest-continue", task),
            0 if task in (asks[0], asks[-1]) else 1 + n // 4,
        )
    if asks:
        yield Disturbance("suggest-continue"), 1
    for n, rank in messages.items():
        if not turns[n].with_first_task and (n == 0 or not turns[n - 1].is_message):
            yield Disturbance("early-message", n), rank
    for n, rank in messages.items():
        yield Disturbance("repeat-message", n), rank
    if parallel := parallel_steps(recording):
        yield Disturbance("end-together"), 0
        yield Disturbance("end-last"), 0
    for n, rank in pauses.items():
        moment = turns[n].time if n < len(turns) else max((t.time for t in turns), default=None)
        is_timed = any(
            moment is None or (began < moment < end if n < len(turns) else end > moment)
            for began, end in recording.timers
        )
        if is_timed and (n == len(turns) or turns[n].kind != "timer"):
            yield Disturbance("timer-first", n), rank
    for n, rank in spots.items():
        if turns[n].is_step and turns[n].ending != "Failed":
            yield Disturbance("fail-for-good", n), rank
    for order, (n, rank) in enumerate(pauses.items()):
        if n == len(turns) or turns[n].kind != "cancellation":
            yield Disturbance("cancel", n), rank + (order > 0)
    for name in names:
        if steps:
            yield Disturbance("message-during", steps[-1], name), 1
        yield Disturbance("message-during", FIRST_TASK, name), 1
    for n in sorted(messages)[:1]:
        if turns[n].kind == "signal" and not turns[n].headers:
            yield Disturbance("repeat-message", FIRST_TASK, turns[n].name), 2
    for n in (n for n in spots if len(parallel) > 2 and turns[n] in parallel[:-1]):
        yield Disturbance("end-last", n), 3
    # A signal without the recorded headers might not get past the workflow's interceptors.
    bare = () if any(turn.headers for turn in turns) else sorted({*bare_signals} - {*names})
    for name in (*names, *bare):
        for order, (n, rank) in enumerate(pauses.items()):
            yield Disturbance("message-during", n, name), 2 + rank + (order > 0)


def _spots(turns: Sequence[Turn]) -> Mapping[int, int]:
    """Of turns that are alike, the first; and then the second and the last."""
    alike: dict[str, list[int]] = {}
    for n, turn in enumerate(turns):
        alike.setdefault(turn.label, []).append(n)
    chosen = {n: 2 for all_ in alike.values() for n in (*all_[1:2], all_[-1])}
    return dict(sorted((chosen | {all_[0]: 0 for all_ in alike.values()}).items()))


def _is_a_pause(recording: Recording, at: int) -> bool:
    """Whether the workflow is idle before this turn, and not merely hearing from a child."""
    turn = recording.turns[at]
    is_recorded_child = any(history.workflow_id == turn.id for history in recording.histories)
    is_passing = turn.kind == "local" or (turn.kind == "child" and is_recorded_child)
    return not (is_passing or turn.with_first_task)
