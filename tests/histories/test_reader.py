import asyncio
import gzip
import json
import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tenantkit.histories import History, Unreadable, read_histories, reader, sources
from tenantkit.histories.payloads import Decoder
from tenantkit.histories.runs import decode_run
from tenantkit.report.history_timeline import timeline_lines
from tests.histories.shapes import LOSSY, SHAPES, as_json, binary, cloud, events, lines, sdk

seeded = settings(
    derandomize=True,
    database=None,
    max_examples=60,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def read(data):
    return [found for _, found in reader.read_source(sources.Source("file", data))]


def decoded(history):
    return asyncio.run(decode_run(history, Decoder()))


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_events(order, shape):
    [history] = read(SHAPES[shape](order))
    assert history.lossy == (shape in LOSSY)
    if history.lossy:
        assert decoded(history).events == decoded(order).events
    else:
        assert list(history.events)[1:] == list(order.events)[1:]
        assert decoded(history).events[0] == decoded(order).events[0]


@pytest.mark.parametrize(
    "several",
    [
        lambda h: sdk(h) + sdk(h),
        lambda h: lines([{"events": events(h)}] * 2),
        lambda h: lines(events(h) * 2),
        lambda h: lines(events(h)[::-1] * 2),
        lambda h: as_json([events(h), {"history": {"events": events(h)}}]),
        lambda h: as_json({"items": [{"history": {"events": events(h)}}] * 2}),
        lambda h: binary(h) * 2,
        lambda h: cloud(h, h),
    ],
)
def test_a_file_may_hold_several_histories(order, several):
    assert [list(history.events) for history in read(several(order))] == [list(order.events)] * 2


def test_a_wrapper_gives_the_ids_that_events_lack(order):
    wrapper = {"workflowId": "w", "runId": "r", "namespace": "n", "history": events(order)}
    [history] = read(as_json(wrapper))
    assert (history.workflow_id, history.run_id, history.namespace) == ("w", "r", "n")


def with_event(history, position, **changes):
    changed = events(history)
    changed[position - 1] |= changes
    return as_json(changed)


def with_causes(history, depth):
    failure = {}
    for _ in range(depth):
        failure = {"cause": failure}
    start = events(history)[0]["workflowExecutionStartedEventAttributes"]
    attributes = start | {"continuedFailure": failure}
    return with_event(history, 1, workflowExecutionStartedEventAttributes=attributes)


@pytest.mark.parametrize(
    ("damage", "code", "place"),
    [
        (lambda h: b" \n", "empty", "the file"),
        (lambda h: b'{"events": []}', "empty", "the list"),
        (lambda h: b"\n<!DOCTYPE html><title>Sign in</title>", "web-page", "HTML"),
        (lambda h: b'{"error": "denied"}', "not-a-history", "line 1"),
        (lambda h: b"PK\x03\x04", "not-a-history", "zip"),
        (lambda h: b'{"events": [\n{,}]}', "malformed", "line 2, column 2"),
        (lambda h: sdk(h)[:-40], "cut-off", "line "),
        (lambda h: lines(events(h))[:-40], "cut-off", "line "),
        (lambda h: binary(h)[:-5], "cut-off", "byte "),
        (lambda h: gzip.compress(sdk(h))[:-20], "cut-off", "byte "),
        (lambda h: as_json(events(h)[1:]), "missing-start", "event 2"),
        (lambda h: as_json(events(h)[:4] + events(h)[5:]), "gap", "event 4 is followed by event 6"),
        (lambda h: as_json(events(h) * 2), "joined", "follow event"),
        (lambda h: as_json({"events": events(h)[:4], "nextPageToken": "eA"}), "more-pages", "4 "),
        (lambda h: with_event(h, 5, eventType="FromTheFuture"), "unknown-event", "event 5"),
        (lambda h: with_event(h, 5, eventType=9999), "unknown-event", "event 5"),
        (lambda h: with_event(h, 5, eventType="TimerFired"), "malformed", "event 5"),
        (lambda h: with_event(h, 5, eventId=None), "malformed", "position 5"),
        (lambda h: with_event(h, 5, eventTime="noon"), "malformed", "5 has an invalid event_time"),
        (
            lambda h: with_event(h, 1, workflowExecutionStartedEventAttributes={}),
            "malformed",
            "type",
        ),
        (lambda h: with_causes(h, 200), "too-deep", "causes"),
        (lambda h: b"[" * 1_000_000, "too-deep", "nests"),
        (lambda h: b'{"tenantkit": {"format": 2}}', "newer-format", "format 1"),
    ],
)
def test_each_flaw_is_named_with_its_place(order, damage, code, place):
    [problem] = read(damage(order))
    assert (problem.source, problem.code) == ("file", f"history/{code}")
    assert place in problem.message
    assert problem.as_result().exit_status == 2


def test_what_is_new_but_harmless_is_read(order):
    ignorable = with_event(order, 5, eventType="FromTheFuture", workerMayIgnore=True, extra=[1])
    for data in (ignorable, with_causes(order, 80)):
        assert [len(history.events) for history in read(data)] == [len(order.events)]


def test_an_event_that_points_at_a_marker_can_be_shown(order):
    changed = events(order)
    marker = next(e for e in changed if "markerRecordedEventAttributes" in e)
    last_task = next(e for e in changed[::-1] if "workflowTaskStartedEventAttributes" in e)
    last_task["workflowTaskStartedEventAttributes"]["scheduledEventId"] = marker["eventId"]
    [history] = read(as_json(changed))
    assert sum(event.local for event in decoded(history).events) == 1


def test_a_flaw_costs_only_its_own_history(order):
    line = lines([{"events": events(order)}])
    for data, kinds in (
        (line + line[:200] + b"\n" + line, [History, Unreadable, History]),
        (as_json([events(order), {"error": 1}]), [History, Unreadable]),
        (cloud(order, order)[:-9], [History, Unreadable]),
    ):
        assert [type(found) for found in read(data)] == kinds


def test_limits_are_above_temporals_and_enforced(order, tmp_path, monkeypatch):
    assert reader.MAX_EVENTS > 51_200
    assert sources.MAX_BYTES > 4 * 50_000_000
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(sources.MAX_BYTES + 1)
    assert next(read_histories(tmp_path)).code == "history/too-large"
    assert "200,000" in read(b'{"events":[' + b"0," * reader.MAX_EVENTS + b"0]}")[0].message
    monkeypatch.setattr(sources, "MAX_BYTES", 1 << 20)
    assert "unpacks to more" in read(gzip.compress(bytes(1 << 20)) * 500)[0].message


def test_a_folder_is_read_by_content_in_sorted_order(order, tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / "b" / "history.txt").write_bytes(sdk(order))
    (tmp_path / "a.json").write_bytes(binary(order))
    (tmp_path / "README.md").write_text("[Notes](elsewhere)")
    (tmp_path / ".gitkeep").touch()
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    skipped = []
    paths = [tmp_path / "missing", tmp_path, tmp_path / "a.json"]
    found = list(read_histories(paths, on_skip=skipped.append))
    assert [(os.path.relpath(f.source, tmp_path), type(f)) for f in found] == [
        ("a.json", History),
        ("b/history.txt", History),
        ("missing", Unreadable),
        ("pipe", Unreadable),
    ]
    assert skipped == [str(tmp_path / "README.md")]
    assert next(read_histories(tmp_path / "pipe")).code == "history/empty"


def assert_answered(data):
    """Any input gets an answer, and whatever is accepted can be shown."""
    found = read(data)
    assert found
    for history in found:
        if isinstance(history, History):
            assert len(list(timeline_lines(decoded(history)))) == len(history.events) + 1


@pytest.fixture(scope="module")
def files(order):
    return {name: shape(order) for name, shape in SHAPES.items()}


@seeded
@given(st.sampled_from(list(SHAPES)), st.floats(0, 1), st.binary(max_size=4), st.integers(0, 4))
def test_no_damage_to_the_bytes_crashes_the_reader(files, shape, where, inserted, removed):
    at = int(where * len(files[shape]))
    assert_answered(files[shape][:at] + inserted + files[shape][at + removed :])


@seeded
@given(st.sampled_from(["sdk", "bare array", "powershell", "cloud", "gzip"]), st.floats(0, 0.999))
def test_no_cut_off_file_reads_as_a_history(files, shape, where):
    assert {type(found) for found in read(files[shape][: int(where * len(files[shape]))])} == {
        Unreadable
    }


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["events", "history", "payloads", "metadata", "data", "seconds"]), inner
        )
    ),
    max_leaves=4,
)


@seeded
@given(st.randoms(use_true_random=False), json_values)
def test_no_value_in_any_field_crashes_the_reader(files, random, value):
    document = json.loads(files["ours"])
    spots, waiting = [], [document]
    while waiting:
        holder = waiting.pop()
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            spots.append((holder, key))
            waiting += [holder[key]] if isinstance(holder[key], dict | list) else []
    holder, key = random.choice(spots)
    holder[key] = value
    assert_answered(json.dumps(document).encode())


def test_a_path_that_does_not_exist_is_named(tmp_path):
    [problem] = read_histories([tmp_path / "absent.json"])

    assert problem.code == "history/cannot-open"
    assert problem.source.endswith("absent.json")
