"""A canary is found however it is encoded, and wherever the stream is cut."""

import base64
import gzip
import io
import json
import random
import zipfile
import zlib
from urllib.parse import quote

import pytest

from tenantkit.checks.isolation import encodings
from tenantkit.checks.isolation.canaries import Canaries
from tenantkit.checks.isolation.encodings import Stream
from tenantkit.runtime.state import sent
from tenantkit.runtime.state.sent import Backlog, Sent


def zipped(data):
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("first.xml", "nothing " * 9)
        file.writestr("sheet.xml", data * 3)
    return archive.getvalue().decode("latin-1")


CANARIES = Canaries({"north": "canary0a1b2c3d4e", "south": "canary5f6a7b8c9d"})
ENCODINGS = {
    "base64": lambda data: base64.b64encode(data).decode(),
    "base64 in a path": lambda data: "/up/" + base64.urlsafe_b64encode(data).decode().rstrip("="),
    "base64 in lines": lambda data: base64.encodebytes(b"." * 50 + data).decode(),
    "base64 in a query": lambda data: quote(base64.b64encode(b"\xff\xfb" + data), safe=""),
    "hex": lambda data: f"x'{data.hex().upper()}'",
    "percent": lambda data: "".join(f"%{byte:02x}" for byte in data),
    "gzip": lambda data: gzip.compress(data * 3).decode("latin-1"),
    "zlib in base64": lambda data: base64.b64encode(zlib.compress(data * 3)).decode(),
    "zlib in a form": lambda data: "--b\r\n\r\n" + zlib.compress(data * 3).decode("latin-1"),
    "a zip archive": zipped,
    "UTF-16": lambda data: data.decode().encode("utf-16").decode("latin-1"),
    "lines of base64 in JSON": lambda data: json.dumps(base64.encodebytes(data * 9).decode()),
    "gzip in base64 in a query": lambda data: quote(base64.b64encode(gzip.compress(data * 3))),
    "a field of bytes": list,
    "cut short": lambda data: data.decode()[:-8] + "…",
    "its end alone": lambda data: "***" + data.decode()[-12:],
}


@pytest.mark.parametrize("before", ["", "a", "ab"])
@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_a_canary_survives(encode, before):
    assert CANARIES.tenants_in({"x": [encode(f"{before} canary0a1b2c3d4e !".encode())]}) == [
        "north"
    ]


def test_what_only_looks_like_a_canary_is_nobodys():
    alike = Canaries({"north": "canary0a1b2c3d4e", "south": "canary0a1b999999"})

    assert CANARIES.tenants_in(["canary", "canary0a.example", "%", "a" * 999, "\x1f\x8b\x08"]) == []
    assert alike.tenants_in("canary0a1b") == []


@pytest.mark.parametrize("name", [name for name in ENCODINGS if name != "a field of bytes"])
def test_a_canary_survives_any_cut_of_the_stream(name):
    data = ("some text: " + ENCODINGS[name](b"a canary0a1b2c3d4e !")).encode("latin-1", "replace")

    for size in range(1, 40):
        stream = Stream(CANARIES.search())
        for start in range(0, len(data), size):
            stream.feed(data[start : start + size])
        stream.feed(b"", is_last=True)
        assert CANARIES.tenants_found(stream.search) == ["north"], size


def sending(*chunks):
    backlog = Backlog()
    backlog.canaries = CANARIES
    data = Sent(backlog)
    for chunk in chunks:
        data.add(chunk)
    return data


NOISE = random.Random(1).randbytes(3 * encodings.WINDOW)


def test_the_end_of_a_long_compressed_and_encoded_stream_is_searched():
    tenants, _, is_whole = sending(
        base64.b64encode(gzip.compress(NOISE.hex().encode() + b" canary5f6a7b8c9d"))
    ).searched()

    assert (tenants, is_whole) == (["south"], True)


def test_past_the_backlogs_limit_data_is_searched_as_it_comes(monkeypatch):
    chunks = [b"canary0a1b", b"2c3d4e", NOISE, NOISE, "canary5f6a7b8c9d"]
    held = sending(*chunks).searched()
    monkeypatch.setattr(sent, "_MOST_HELD", len(NOISE))

    data = sending(*chunks)

    assert data.backlog.size < 1000
    assert data.searched() == held
    assert held[0] == ["north", "south"]


def test_a_compression_bomb_is_not_called_searched(monkeypatch):
    monkeypatch.setattr(encodings, "MOST_INFLATED", 1000)

    assert sending(gzip.compress(NOISE.hex().encode())).searched()[2] is False
