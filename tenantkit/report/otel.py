"""Sending traces through OpenTelemetry's SDK, as its `OTEL_*` settings say."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any

from google.protobuf.message import DecodeError

from tenantkit.model.errors import UsageError, how_to_install
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace

_BATCH = 512
_OTLP = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


def send_spans(trace: Trace, policy: Policy | None = None, *, show_values: bool = False) -> int:
    """Send a trace as OpenTelemetry spans, and give their number. It needs the `otel` extra.

    Args:
        policy: Tells each queue's region, and the tenants of exported histories.
        show_values: Also send payloads, errors' texts and whole URLs.
    """
    try:
        from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        from tenantkit.report.spans import record_spans
    except ImportError:
        raise UsageError(f"sending spans needs an extra: {how_to_install('otel')}") from None
    resource = Resource.create({SERVICE_NAME: "tenantkit"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    # The SDK's batching drops spans, and only logs a failure. Here a failure must be an error.
    provider.add_span_processor(SimpleSpanProcessor(recorded := InMemorySpanExporter()))
    tracer = provider.get_tracer("tenantkit")
    record_spans(trace, policy or Policy(), tracer, show_values=show_values)
    spans, rejections = recorded.get_finished_spans(), list[str]()
    with contextlib.ExitStack() as stack:
        exporters = []
        for name in _exporter_names():
            exporters.append(_exporter(name, rejections))
            stack.callback(exporters[-1].shutdown)
        for exporter, first in itertools.product(exporters, range(0, len(spans), _BATCH)):
            if exporter.export(spans[first : first + _BATCH]) != SpanExportResult.SUCCESS:
                raise UsageError(
                    f"the receiver took {first} of {len(spans)} spans: check that it is running, "
                    "and OTEL_EXPORTER_OTLP_ENDPOINT"
                )
            if rejections:
                raise UsageError(f"the receiver rejected {rejections[0]}")
    return len(spans) if exporters else 0


def _exporter_names() -> list[str]:
    protocols = (os.getenv(f"OTEL_EXPORTER_OTLP_{part}PROTOCOL") for part in ("TRACES_", ""))
    protocol = next(filter(None, protocols), "http/protobuf").strip()
    listed = [name.strip() for name in os.getenv("OTEL_TRACES_EXPORTER", "").split(",")]
    names = [name for name in listed if name] or ["otlp"]
    chosen = (_OTLP.get(protocol, protocol) if name == "otlp" else name for name in names)
    return [name for name in dict.fromkeys(chosen) if name != "none"]


def _exporter(name: str, rejections: list[str]) -> Any:
    installed = entry_points(group="opentelemetry_traces_exporter")
    if name not in installed.names:
        raise UsageError(
            f"the OTEL_* settings ask for the exporter {name!r}, and those installed are "
            + ", ".join(sorted(installed.names))
        )
    create = installed[name].load()

    # A receiver may answer with success and still reject spans, which the exporters overlook.
    def note(answer: Any) -> Any:
        if (part := answer.partial_success).rejected_spans:
            rejections.append(f"{part.rejected_spans} spans: {part.error_message!r}")
        return answer

    if name == _OTLP["http/protobuf"]:
        return create(session=_session(note))
    exporter = create()
    if name == _OTLP["grpc"]:
        stub = vars(exporter)["_client"]  # It takes no interceptor, and drops the answer.
        send = stub.Export
        stub.Export = lambda *args, **options: note(send(*args, **options))
    return exporter


def _session(note: Callable[[Any], Any]) -> Any:
    import requests
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

    def read(response: requests.Response, **_: Any) -> None:
        if response.ok:
            with contextlib.suppress(DecodeError):
                note(ExportTraceServiceResponse.FromString(response.content))

    session = requests.Session()
    session.hooks["response"].append(read)
    return session
