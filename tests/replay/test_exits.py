"""How the commands end when they are interrupted, or their input or output fails them."""

import io
import os
import signal
import subprocess

import pytest

from tenantkit.histories import sources
from tenantkit.histories.store import history_json
from tenantkit.report.html import histories as reported
from tests.replay.command import ROOT, command_line, environment, invoke, run


@pytest.fixture
def replay(histories, tmp_path):
    (tmp_path / "h.json").write_text(history_json(histories["order"]))
    return "replay", tmp_path / "h.json", "--worker-options", "tests.replay.recording:WORKER"


def test_a_repeated_fail_on_drift_adds_up(replay):
    kinds = "--fail-on-drift", "queue", "--fail-on-drift", "input"

    assert run(*replay, *kinds, REPLAY_TEST_CHANGE="queue").returncode == 1
    assert run(*replay, *kinds[2:], REPLAY_TEST_CHANGE="queue").returncode == 0


def test_ctrl_c_exits_130():
    with subprocess.Popen(
        command_line("replay", "-", "--workflows", "tests.replay.flows"),
        cwd=ROOT,
        env=environment(),
        stdin=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        command.stdin.write(b" " * 2**20)  # More than a pipe holds, so it has begun to read.
        command.stdin.flush()
        command.send_signal(signal.SIGINT)
        command.stdin.close()

    assert command.returncode == 130


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_output_exits_2(replay):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            command_line(*replay), cwd=ROOT, env=environment(), stdout=full, stderr=subprocess.PIPE
        )

    assert (done.returncode, done.stderr.splitlines()[-1][:19]) == (2, b"Error: cannot write")


def test_standard_input_keeps_its_limit_when_a_report_needs_it_too(monkeypatch, tmp_path):
    for module in (sources, reported):
        monkeypatch.setattr(module, "MAX_BYTES", 1000)
    (tmp_path / "p.toml").write_text('tenant = "namespace"')
    endless = io.BytesIO(b" " * 10**6)

    options = "--policy", tmp_path / "p.toml", "--report", tmp_path / "r.html"
    outcome = invoke("audit", "-", *options, stdin=endless)

    assert "history/too-large" in outcome.stdout
