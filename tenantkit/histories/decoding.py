"""Decoding exported histories with the user's codec, which may never answer."""

from __future__ import annotations

import asyncio

from tenantkit.config.imports import load_converter
from tenantkit.histories.history import History
from tenantkit.histories.payloads import Decoder
from tenantkit.histories.runs import decode_run
from tenantkit.model.errors import UsageError
from tenantkit.model.history import Run

_SECONDS = 60
_SECONDS_PER_EVENT = 0.05


class CodecTimeoutError(UsageError):
    """The codec did not finish decoding a history."""


def decoder_named(converter: str | None) -> Decoder:
    """A decoder with the data converter or codec at `MODULE:NAME`, or with the default one."""
    return Decoder(load_converter(converter) if converter else None)


async def decode_in_time(history: History, decoder: Decoder) -> Run:
    """Decode a history, within a time limit that grows with its length."""
    try:
        async with asyncio.timeout(_SECONDS + len(history.events) * _SECONDS_PER_EVENT):
            return await decode_run(history, decoder)
    except TimeoutError:
        raise CodecTimeoutError(
            f"the codec did not finish decoding {history.source}: check its key service or server"
        ) from None
