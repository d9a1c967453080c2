"""What tenantkit relies on inside Temporal's time-skipping server, which is written in Java."""

from __future__ import annotations

import struct


def workflow_task_token(namespace: str, workflow_id: str, run_id: str, event_id: int) -> bytes:
    """The SDK keeps a task's token to itself, but this server's holds only these four things."""
    names = (namespace, workflow_id, run_id)
    return b"".join(map(_as_java_writes, names)) + struct.pack(">i", event_id)


def _as_java_writes(text: str) -> bytes:
    """A length, then each UTF-16 unit as UTF-8."""
    units = (chr(unit) for (unit,) in struct.iter_unpack(">H", text.encode("utf-16-be")))
    data = "".join(units).encode("utf-8", "surrogatepass")
    return struct.pack(">H", len(data)) + data
