"""Sending traces through OpenTelemetry's SDK, as its `OTEL_*` settings say."""

from __future__ import annotations

import os
from importlib.metadata import entry_points
from typing import Any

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
    spans, exporter = recorded.get_finished_spans(), _exporter()
    try:
        for first in range(0, len(spans), _BATCH):
            if exporter.export(spans[first : first + _BATCH]) != SpanExportResult.SUCCESS:
                raise UsageError(
                    f"the receiver took {first} of {len(spans)} spans: check that it is running, "
                    "and OTEL_EXPORTER_OTLP_ENDPOINT"
                )
    finally:
        exporter.shutdown()
    return len(spans)


def _exporter() -> Any:
    name = os.getenv("OTEL_TRACES_EXPORTER") or "otlp"
    if name == "otlp":
        protocols = (os.getenv(f"OTEL_EXPORTER_OTLP_{part}PROTOCOL") for part in ("TRACES_", ""))
        protocol = next(filter(None, protocols), "http/protobuf")
        name = _OTLP.get(protocol, protocol)
    installed = entry_points(group="opentelemetry_traces_exporter")
    if name not in installed.names:
        raise UsageError(
            f"the OTEL_* settings ask for the exporter {name!r}, and those installed are "
            + ", ".join(sorted(installed.names))
        )
    return installed[name].load()()
