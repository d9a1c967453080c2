"""Traces and histories as OpenTelemetry spans."""

import asyncio
import os
import pty
import socket
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import psutil
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

import tenantkit
from tenantkit.report.spans import record_spans
from tests.loan.adapter import LoanPlatform
from tests.replay.command import ROOT, invoke, run
from tests.tools import require_tool

POLICY = tenantkit.policy_of(LoanPlatform())
HISTORIES = ROOT / "tests/loan/histories"


@pytest.fixture(scope="module")
def trace():
    """A loan with a retry, and a review that takes 30 hours."""

    async def scenario():
        async with tenantkit.Harness(LoanPlatform(), checks=[]) as kit:
            kit.inject(tenantkit.Fault("fail", "pull_credit"))
            loan = await kit.start("acme", review=True)
            await loan.reaches_review()
            await kit.advance(timedelta(hours=30))
            await loan.decide(True)
            await loan.result()
        return kit.trace

    return asyncio.run(scenario())


def spans_of(trace, *, show_values=False):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(recorded := InMemorySpanExporter()))
    record_spans(trace, POLICY, provider.get_tracer("test"), show_values=show_values)
    return recorded.get_finished_spans()


def kind(span):
    return span.attributes["tenantkit.kind"]


def test_each_kind_of_span_lies_under_the_right_parent(trace):
    spans = spans_of(trace)
    kinds = {span.context.span_id: kind(span) for span in spans}

    pairs = {(kind(s), kinds[s.parent.span_id]) for s in spans if s.parent and kind(s) != "run"}

    under_a_run = {(own, "run") for own in ("step", "wait", "fault")}
    assert pairs == under_a_run | {("attempt", "step"), ("outside-call", "attempt")}
    assert Counter(kinds.values())["attempt"] == len(trace.calls)


def test_attempts_have_their_tenant_region_and_status(trace):
    attempts = [span for span in spans_of(trace) if span.name == "pull_credit attempt"]

    assert [span.status.status_code for span in attempts] == [StatusCode.ERROR, StatusCode.UNSET]
    for span in attempts:
        assert (span.attributes["tenantkit.tenant"], span.attributes["tenantkit.region"]) == (
            "acme",
            "eu",
        )


def test_time_is_virtual(trace):
    [loan] = [span for span in spans_of(trace) if span.name == "LoanApproval"]

    assert round((loan.end_time - loan.start_time) / 3600e9) == 30


@pytest.mark.parametrize("show_values", [False, True])
def test_payloads_are_sent_only_if_asked_for(trace, show_values):
    sent = "".join(span.to_json() for span in spans_of(trace, show_values=show_values))

    assert (trace.canaries["acme"] in sent) == show_values


@pytest.fixture(scope="module")
def receiver(tmp_path_factory):
    """The OpenTelemetry Collector's own OTLP receiver, which otel-tui embeds."""
    program = require_tool("otel-tui", "conda-forge's otel-tui")
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        port, other = a.getsockname()[1], b.getsockname()[1]
    options = f"--host 127.0.0.1 --http {port} --grpc {other} --disable-internal-metrics".split()
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        ["setsid", "--ctty", program, *options],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env={"TERM": "xterm", "PATH": os.environ["PATH"], "HOME": tmp_path_factory.mktemp("home")},
    )
    # Its screen must be read, or it blocks.
    screen = subprocess.Popen(["cat"], stdin=ours, stdout=subprocess.DEVNULL)
    try:
        for _ in range(600):
            if any(c.laddr.port == port for c in psutil.Process(process.pid).net_connections()):
                break
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        for child in (process, screen):
            child.kill()
            child.wait()
        os.close(ours)
        os.close(theirs)


def test_a_real_receiver_takes_a_trace(receiver, trace, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver)

    assert tenantkit.send_spans(trace, POLICY) == len(spans_of(trace))


def test_a_real_receiver_takes_saved_traces_and_histories(receiver, trace, tmp_path):
    tenantkit.save_trace(trace, tmp_path / "trace.json")

    outcomes = [
        invoke("spans", path, OTEL_EXPORTER_OTLP_ENDPOINT=receiver)
        for path in (tmp_path / "trace.json", HISTORIES)
    ]

    assert [outcome.exit_code for outcome in outcomes] == [0, 0]
    assert outcomes[0].stderr == f"sent {len(spans_of(trace))} spans\n"


def test_a_refusal_is_an_error(receiver):
    outcome = invoke("spans", HISTORIES, OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{receiver}/wrong")

    assert outcome.exit_code == 2
    assert "the receiver took 0 of" in outcome.stderr


def test_spans_that_a_receiver_rejects_in_an_answer_of_200_are_an_error():
    answer = ExportTraceServiceResponse()
    answer.partial_success.rejected_spans, answer.partial_success.error_message = 3, "too new"

    class Rejecting(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(answer.SerializeToString())

    with HTTPServer(("127.0.0.1", 0), Rejecting) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        outcome = invoke("spans", HISTORIES, OTEL_EXPORTER_OTLP_ENDPOINT=address)

    assert outcome.exit_code == 2
    assert "the receiver rejected 3 spans: 'too new'" in outcome.stderr


def test_spans_that_a_receiver_rejects_over_grpc_are_an_error():
    class Rejecting(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            rejected = {"rejected_spans": 3, "error_message": "too new"}
            return ExportTraceServiceResponse(partial_success=rejected)

    with ThreadPoolExecutor(1) as threads:
        server = grpc.server(threads)
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Rejecting(), server)
        address = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": address, "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
        server.start()
        try:
            outcome = invoke("spans", HISTORIES, **variables)
        finally:
            server.stop(None).wait()

    assert outcome.exit_code == 2
    assert "the receiver rejected 3 spans: 'too new'" in outcome.stderr


def test_each_exporter_of_a_list_gets_the_spans(receiver):
    variables = {"OTEL_TRACES_EXPORTER": "console, otlp"}

    outcomes = [
        run("spans", min(HISTORIES.iterdir()), OTEL_EXPORTER_OTLP_ENDPOINT=address, **variables)
        for address in (receiver, f"{receiver}/wrong")
    ]

    assert [outcome.returncode for outcome in outcomes] == [0, 2]
    assert '"temporalWorkflowID"' in outcomes[0].stdout
    assert '"temporalRunID"' in outcomes[0].stdout


def test_the_standard_variables_apply_and_a_bad_file_is_named(tmp_path):
    (tmp_path / "login.json").write_text("<html>Sign in</html>")
    variables = {"OTEL_TRACES_EXPORTER": "console", "OTEL_SERVICE_NAME": "loans"}

    outcome = run("spans", min(HISTORIES.iterdir()), tmp_path, **variables)

    assert outcome.returncode == 2
    assert '"service.name": "loans"' in outcome.stdout
    assert '"name": "verify_identity attempt"' in outcome.stdout
    assert "history/web-page" in outcome.stderr


def test_an_unknown_exporter_is_named():
    outcome = invoke("spans", HISTORIES, OTEL_TRACES_EXPORTER="jaeger")

    assert outcome.exit_code == 2
    assert "ask for the exporter 'jaeger'" in outcome.stderr
