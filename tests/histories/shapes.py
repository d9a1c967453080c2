"""A history as each of Temporal's tools writes it."""

import base64
import gzip
import json
import re

from google.protobuf.json_format import MessageToDict
from temporalio.api.export.v1 import WorkflowExecutions
from temporalio.api.history.v1 import History

from tenantkit.histories.store import history_json


def events(history, **options):
    return [MessageToDict(event, **options) for event in history.events]


def as_json(value):
    return json.dumps(value, indent=1, ensure_ascii=False).encode()


def sdk(history, **options):
    return as_json({"events": events(history, **options)})


def binary(history):
    return History(events=history.events).SerializeToString()


def cloud(*histories):
    items = [{"history": History(events=history.events)} for history in histories]
    return WorkflowExecutions(items=items).SerializeToString()


def lines(values):
    return "".join(f"{json.dumps(value)}\n" for value in values).encode()


def respelled(history, spell):
    prefixes = "EVENT_TYPE|TASK_QUEUE_KIND|PARENT_CLOSE_POLICY|WORKFLOW_ID_REUSE_POLICY"
    return re.sub(
        f"(?:{prefixes})_([A-Z_]+)", lambda m: spell(m[1]), sdk(history).decode()
    ).encode()


def rewritten(history, hook, **options):
    return json.loads(sdk(history, **options), object_hook=hook)


def _through_javascript(payload):
    whole = lambda text: int(float(text)) if float(text).is_integer() else float(text)  # noqa: E731
    return json.loads(base64.b64decode(payload.get("data", "bnVsbA==")), parse_float=whole)


def _readable(value):
    if "metadata" not in value:
        return value
    metadata = {k: base64.b64decode(v).decode() for k, v in value["metadata"].items()}
    return {"metadata": metadata, "data": _through_javascript(value)}


def _shorthand(value):
    if "metadata" in value:
        return _through_javascript(value)
    return value["payloads"] if list(value) == ["payloads"] else value


def _go_struct(history):
    def convert(message):
        result = MessageToDict(
            message, preserving_proto_field_name=True, use_integers_for_enums=True
        )
        for field, value in message.ListFields():
            kind = field.message_type and field.message_type.name
            if kind in ("Timestamp", "Duration"):
                result[field.name] = {"seconds": value.seconds, "nanos": value.nanos}
            elif field.name.endswith("_event_attributes"):
                del result[field.name]
                result["Attributes"] = {field.name.title().replace("_", ""): convert(value)}
        return result

    return as_json([convert(event) for event in history.events])


def _pages(history):
    first = {"history": {"events": events(history)[:4]}, "nextPageToken": "bW9yZQ=="}
    return lines([first, {"history": {"events": events(history)[4:]}}])


def _raw_batches(history):
    return as_json({"rawHistory": [{"data": base64.b64encode(binary(history)).decode()}]})


SHAPES = {
    "sdk": sdk,
    "ours": lambda h: history_json(h).encode(),
    "tctl": lambda h: respelled(h, lambda name: name.title().replace("_", "")),
    "unprefixed enums": lambda h: respelled(h, str),
    "numeric enums": lambda h: sdk(h, use_integers_for_enums=True),
    "snake case": lambda h: sdk(h, preserving_proto_field_name=True),
    "go struct": _go_struct,
    "api wrapper": lambda h: as_json({"history": {"events": events(h)}, "nextPageToken": None}),
    "api pages": _pages,
    "api raw batches": _raw_batches,
    "bare array": lambda h: as_json(events(h)),
    "newest first": lambda h: as_json({"events": events(h)[::-1]}),
    "event a line": lambda h: lines(events(h)),
    "event a line, newest first": lambda h: lines(events(h)[::-1]),
    "binary": binary,
    "cloud": cloud,
    "gzip": lambda h: gzip.compress(sdk(h)),
    "gzip of binary": lambda h: gzip.compress(cloud(h)),
    "byte-order mark": lambda h: sdk(h).decode().encode("utf-8-sig"),
    "powershell": lambda h: sdk(h).decode().replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda h: sdk(h).decode().encode("utf-16-be"),
    "leading blank line": lambda h: b"\n" + sdk(h),
    "readable": lambda h: as_json(rewritten(h, _readable)),
    "shorthand": lambda h: as_json(rewritten(h, _shorthand)),
}
LOSSY = ("readable", "shorthand")
