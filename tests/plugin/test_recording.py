"""`--tenantkit-record` keeps credentials out of its files, which still guard the code."""

import base64
import dataclasses
import re

import pytest
from temporalio.converter import DataConverter

from tenantkit.histories import read_histories, record_history
from tenantkit.replay import ReplayGate, ReplayRules
from tests.plugin import recorded_flows as flows

WORKER = {"workflows": [flows.Sync], "interceptors": [flows.Login()]}
TEST = """
from tests.plugin import recorded_flows as flows

async def test_sync(tenant_harness):
    async with tenant_harness(
        workflows=[flows.Sync],
        activities=[flows.connect, flows.connect_locally, flows.alert],
        client_options={"interceptors": [flows.Login()]},
    ) as kit:
        await kit.execute_workflow(flows.Sync, "postgres")
"""


def contents(file):
    """A saved file's text, and that of its payloads."""
    text = file.read_text()
    payloads = (base64.b64decode(data).decode() for data in re.findall(r'"data": "(.*?)"', text))
    return "\n".join([text, *payloads]).replace(r"\u00e9", "é")


async def findings_in(file, **worker):
    [history] = read_histories(file)
    async with ReplayGate(WORKER | worker, ReplayRules(fail_on_drift="all")) as gate:
        return [(one.code, one.message) for one in (await gate.replay(history)).findings]


@pytest.mark.parametrize("server", ["time-skipping", "dev"])
async def test_credentials_are_withheld_and_only_real_changes_drift(
    pytester, request, monkeypatch, server
):
    if server == "dev":
        request.getfixturevalue("dev_server")
    pytester.makepyfile(test_sync=TEST)
    options = "--tenantkit-record=kept", "--tenantkit-server", server
    pytester.runpytest_subprocess(*options, timeout=240).assert_outcomes(passed=1)

    [file] = (pytester.path / "kept").iterdir()
    saved = contents(file)
    assert [name for name, secret in flows.SECRETS.items() if secret in saved] == []
    assert ":postgres@" not in saved
    assert all(kept in saved for kept in (f'"{flows.TENANT}"', "en-GB", "@db/postgres"))
    assert await findings_in(file) == []
    for change, code, what in [
        ("tenant", "headers", "header tenant-id changed"),
        ("no service token", "headers", "header service-token is gone"),
        ("scheme", "headers", "header service-token changed"),
        ("another credential", "headers", "header authorization changed"),
        ("text", "input", "input 0 changed"),
    ]:
        monkeypatch.setenv("CHANGE", change)
        found = await findings_in(file)
        assert found[-1] == (f"replay/{code}-drift", f"activity alert: {what}")


async def run_and_save(harness, folder, *, client_options=None, **options):
    async with harness(
        workflows=[flows.Sync],
        activities=[flows.connect, flows.connect_locally, flows.alert],
        client_options={"interceptors": [flows.Login()], **(client_options or {})},
        **options,
    ) as kit:
        await kit.execute_workflow(flows.Sync, "postgres")
    [history] = kit.record.fit_to_commit(kit.histories)
    return record_history(history, folder)


async def test_an_error_that_was_copied_into_an_encoded_payload_does_not_drift(
    tenant_harness, tmp_path
):
    codec = {"data_converter": DataConverter(payload_codec=flows.Reversing())}

    file = await run_and_save(tenant_harness, tmp_path, client_options=codec)

    assert flows.SECRETS["password"] not in contents(file)
    assert await findings_in(file, **codec) == []


async def test_show_values_saves_the_history_as_it_is(tenant_harness, tenantkit_settings, tmp_path):
    settings = dataclasses.replace(tenantkit_settings, show_values=True)

    saved = contents(await run_and_save(tenant_harness, tmp_path, settings=settings))

    assert [name for name, secret in flows.SECRETS.items() if secret not in saved] == []
