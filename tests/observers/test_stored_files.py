"""Files as a store: what is read, what is deleted, and what the folders hold."""

import gzip
import json
import logging
import os
import shutil
import sqlite3
from contextlib import closing

import aiofiles

from tenantkit import Harness
from tenantkit.adapter.policy import policy_of
from tenantkit.report.html.data_flows import data_flows_of
from tenantkit.runtime.controls.stores import take_inventory
from tests.observers.sender import Sender, run
from tests.observers.test_ways_http import using
from tests.observers.ways import leak_through, settled


def by_descriptor(path):
    descriptor = os.open(path, os.O_RDONLY)
    os.read(descriptor, 99)
    os.close(descriptor)


READS = {
    "read_text": lambda path: path.read_text(),
    "read_bytes": lambda path: path.read_bytes(),
    "lines": lambda path: using(open(path), list),
    "json": lambda path: using(open(path), json.load),
    "unbuffered": lambda path: using(open(path, "rb", 0), lambda file: file.read(99)),
    "readinto": lambda path: using(open(path, "rb"), lambda file: file.readinto(bytearray(99))),
    "gzip": lambda path: using(gzip.open(f"{path}.gz"), lambda file: file.read()),
    "aiofiles": lambda path: using(aiofiles.open(path), lambda file: file.read()),
    "os.read": by_descriptor,
}


async def test_each_way_to_read_is_searched(tmp_path):
    async def attempt(way, note):
        (tmp_path / "a").write_text(json.dumps(note))
        (tmp_path / "a.gz").write_bytes(gzip.compress(note.encode() * 3))
        await settled(way(tmp_path / "a"))

    _, outcomes = await leak_through(READS, attempt)

    assert {
        name: (error, [item.canaries for call in calls for item in call.read])
        for name, (error, calls) in outcomes.items()
    } == {name: (None, [("north",)]) for name in READS}


async def test_the_report_shows_whose_data_was_read():
    def send(order):
        if not (cached := order["folder"] / "cached").exists():
            cached.write_text(order["note"])
        cached.read_text()

    kit = await run(Sender(send), "isolation")

    flows = data_flows_of([(kit.trace, policy_of(kit.adapter))])
    assert [(row.tenant, row.standing, row.with_data, row.read) for row in flows] == [
        ("north", "read by another tenant", 0, 1),
        ("north", "allowed", 1, 1),
        ("south", "allowed", 0, 0),
    ]


async def test_a_record_in_a_file_and_a_deleted_file_have_their_owners():
    def send(order):
        folder = order["folder"] / "out"
        folder.mkdir()
        (folder / "all").write_text(json.dumps({"rows": [{"org": "south"}, {"org": "south"}]}))
        (folder / "all").read_text()
        (folder / "all").write_text(order["note"])
        shutil.rmtree(folder)

    calls = (await run(Sender(send), tenants=["north"])).trace.outside_calls

    assert [item.owner for call in calls for item in call.read] == [None, "south"]
    assert [(i.collection, i.owner) for call in calls for i in call.deleted] == [("out", "north")]


async def test_the_folder_is_listed_whole_and_other_places_by_what_was_written(tmp_path):
    (tmp_path / "north.unrelated").write_text("")

    def send(order):
        folder, log = order["folder"], logging.Logger("own")
        (folder / "north").mkdir()
        (folder / "north" / "by-path").write_text("")
        (folder / "large").write_bytes(bytes(2_000_000) + order["note"].encode())
        (tmp_path / "draft").write_text("by its writer")
        (tmp_path / "draft").rename(tmp_path / "final")
        with closing(logging.FileHandler(folder / "log")) as handler:
            log.addHandler(handler)
            log.warning(order["note"])

    async with Harness(Sender(send)) as kit:
        (kit.adapter.folder / "seeded").write_text(json.dumps({"org": "south"}))
        with closing(sqlite3.connect(kit.adapter.folder / "db")) as db:
            db.execute("CREATE TABLE t(n)")
        await (await kit.start("north")).result()
        await take_inventory(kit)

    held = {one.store: [(i.owner, i.basis) for i in one.items] for one in kit.trace.inventories}
    assert held == {
        tmp_path.as_uri(): [("north", "writer")],
        kit.adapter.folder.as_uri(): [("north", "canary"), ("south", "field"), ("north", "key")],
    }
