"""`tenantkit fetch`."""

from __future__ import annotations

import asyncio
import os
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import click
from temporalio.client import Client
from temporalio.envconfig import ClientConfig

from tenantkit.histories import fetch_histories
from tenantkit.model.errors import ServerError, UsageError
from tenantkit.report.text import printable
from tenantkit.sdk.runtime import quiet_runtime

_SECONDS_TO_CONNECT = 20
# Each option stands for one of the variables that Temporal's CLI and SDKs read.
_VARIABLES = {
    "address": "TEMPORAL_ADDRESS",
    "namespace": "TEMPORAL_NAMESPACE",
    "api_key": "TEMPORAL_API_KEY",
    "tls": "TEMPORAL_TLS",
    "tls_cert_path": "TEMPORAL_TLS_CLIENT_CERT_PATH",
    "tls_key_path": "TEMPORAL_TLS_CLIENT_KEY_PATH",
    "tls_ca_path": "TEMPORAL_TLS_SERVER_CA_CERT_PATH",
    "tls_server_name": "TEMPORAL_TLS_SERVER_NAME",
    "profile": "TEMPORAL_PROFILE",
    "config_file": "TEMPORAL_CONFIG_FILE",
}


@click.command()
@click.option("--query", required=True, help="A visibility query, such as WorkflowType='Loan'.")
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to save into.",
)
@click.option("--limit", type=click.IntRange(min=1), help="Fetch at most this many matching runs.")
@click.option(
    "--follow/--no-follow",
    default=True,
    help="Also fetch each match's earlier and later runs and its children (the default).",
)
@click.option(
    "--address", metavar="HOST:PORT", help="The server's address. Default: localhost:7233."
)
@click.option("--namespace", metavar="NAME", help="The namespace to query. Default: default.")
@click.option(
    "--api-key",
    metavar="KEY",
    help="The API key, which turns TLS on. It is safer to set TEMPORAL_API_KEY.",
)
@click.option("--tls/--no-tls", default=None, help="Whether to use TLS.")
@click.option("--tls-cert-path", metavar="FILE", help="The client's certificate.")
@click.option("--tls-key-path", metavar="FILE", help="The client's private key.")
@click.option("--tls-ca-path", metavar="FILE", help="The CA certificate that verifies the server.")
@click.option("--tls-server-name", metavar="NAME", help="The name in the server's certificate.")
@click.option("--profile", metavar="NAME", help="A profile in Temporal's configuration file.")
@click.option("--config-file", metavar="FILE", help="Temporal's configuration file.")
def fetch(query: str, out: Path, limit: int | None, follow: bool, **connection: Any) -> None:
    """Export histories from a cluster, one file per run. Run it again to resume.

    Connection settings not given here come from Temporal's TEMPORAL_* variables and
    configuration file.
    """
    counts = asyncio.run(_fetch(query, out, limit, follow, connection))
    if not counts["saved"] + counts["kept"]:
        raise UsageError(f"the query matched no run that still has a history: {query}")
    gone = f", {counts['gone']} past retention" if counts["gone"] else ""
    if counts["refreshed"]:
        gone += f", {counts['refreshed']} refreshed that no longer match"
    click.echo(printable(f"{out}: {counts['saved']} saved, {counts['kept']} already there{gone}"))


async def _fetch(
    query: str, out: Path, limit: int | None, follow: bool, connection: dict[str, Any]
) -> Counter[str]:
    counts: Counter[str] = Counter()
    client = await _connect(connection)
    erase = "\r\x1b[K" if sys.stderr.isatty() else ""
    async for fetched in fetch_histories(client, query, out, limit=limit, follow=follow):
        counts["refreshed" if fetched.is_leftover and fetched.file else fetched.outcome] += 1
        if fetched.outcome == "gone":
            run = printable(f"{fetched.workflow_id} run {fetched.run_id}")
            click.echo(f"{erase}{run} is past the namespace's retention period", err=True)
        if erase:
            click.echo(f"{erase}fetch: {counts.total()} done", nl=False, err=True)
    click.echo(erase, nl=False, err=True)
    return counts


async def _connect(options: dict[str, Any]) -> Client:
    given = {
        _VARIABLES[name]: str(value).lower() if isinstance(value, bool) else value
        for name, value in options.items()
        if value is not None
    }
    # CI systems expand a secret that is not set to the empty string.
    variables = {name: value for name, value in (*os.environ.items(), *given.items()) if value}
    if (file := variables.get("TEMPORAL_CONFIG_FILE")) and not os.path.exists(file):  # noqa: ASYNC240
        raise UsageError(f"Temporal's configuration file {file} does not exist")
    try:
        config: dict[str, Any] = dict(
            ClientConfig.load_client_connect_config(override_env_vars=variables)
        )
    except Exception as error:
        raise UsageError(f"cannot load Temporal's connection settings: {error}") from None
    address = config.setdefault("target_host", "localhost:7233")
    try:
        async with asyncio.timeout(_SECONDS_TO_CONNECT):
            return await Client.connect(**config, runtime=quiet_runtime())
    except (RuntimeError, ValueError, TimeoutError) as error:
        raise ServerError(
            f"cannot connect to {address}: {_cause(error)}; check --address, and the TLS and "
            "API-key settings"
        ) from None


def _cause(error: Exception) -> str:
    """The SDK's text is a Rust debug dump, whose last quoted part is the cause."""
    if isinstance(error, TimeoutError):
        return f"no answer in {_SECONDS_TO_CONNECT} seconds"
    if "InvalidContentType" in str(error):
        return "the server does not speak TLS"
    if refused := re.search(r"(?:InvalidCertificate|AlertReceived)\((\w+)", str(error)):
        return f"the TLS handshake failed with {refused[1]}"
    quoted = str(error).split('"')[1::2]
    return quoted[-1] if quoted else str(error).partition("tonic::")[0].rstrip(": ")
