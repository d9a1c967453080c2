"""Every way to put data into a file is read, as checked against what the folder holds."""

import bz2
import csv
import gzip
import io
import lzma
import os
import pickle
import shutil
import tarfile
import tempfile
import zipfile
from contextlib import closing
from os import write as put

import aiofiles
import aiofiles.os
import pytest

from tests.observers.sender import Sender, found, run
from tests.observers.test_observers import holders
from tests.observers.test_ways_http import using
from tests.observers.ways import assert_each_is_read, settled

NEW = os.O_WRONLY | os.O_CREAT


def opened(opener, write=lambda file, note: file.write(note.encode())):
    return lambda path, note, draft: using(opener(path), lambda file: write(file, note))


def as_text(opener, write=lambda file, note: file.write(note)):
    return opened(opener, write)


def by_descriptor(write):
    def way(path, note, draft):
        target, source = os.open(path, NEW), os.open(draft, os.O_RDONLY)
        write(target, note.encode(), source)
        os.close(target)
        os.close(source)

    return way


def placed(put):
    return lambda path, note, draft: put(draft, path)


def with_folders(path, note, draft):
    source, target = os.open(draft.parent, os.O_RDONLY), os.open(path.parent, os.O_RDONLY)
    os.rename(draft.name, path.name, src_dir_fd=source, dst_dir_fd=target)
    os.close(source)
    os.close(target)


def under_its_text(file, note):
    file.write("a")
    file.flush()
    file.buffer.write(note.encode())


def zipped(compression):
    return opened(
        lambda p: zipfile.ZipFile(p, "w", compression), lambda z, n: z.writestr("a", n * 9)
    )


WAYS = {
    "text": as_text(lambda p: open(p, "w")),
    "utf-16": as_text(lambda p: open(p, "w", encoding="utf-16")),
    "print": as_text(lambda p: open(p, "a"), lambda f, n: print(n, file=f)),
    "writelines": as_text(lambda p: open(p, "x"), lambda f, n: f.writelines([n[:8], n[8:]])),
    "csv": as_text(lambda p: open(p, "w"), lambda f, n: csv.writer(f).writerow([n])),
    "a text file's buffer": as_text(lambda p: open(p, "w"), under_its_text),
    "binary": opened(lambda p: open(p, "wb")),
    "updating": opened(lambda p: open(p, "w+b")),
    "unbuffered": opened(lambda p: open(p, "wb", 0)),
    "pickle": opened(lambda p: open(p, "wb"), lambda f, n: pickle.dump(n, f)),
    "FileIO": opened(lambda p: io.FileIO(p, "w")),
    "fdopen": opened(lambda p: os.fdopen(os.open(p, NEW), "wb")),
    "write_bytes": lambda p, n, _: p.write_bytes(n.encode()),
    "NamedTemporaryFile": opened(lambda p: tempfile.NamedTemporaryFile(dir=p.parent, delete=False)),
    "mkstemp": opened(lambda p: open(tempfile.mkstemp(dir=p.parent)[0], "wb")),
    "gzip": as_text(lambda p: gzip.open(p, "wt")),
    "zip": zipped(zipfile.ZIP_STORED),
    "zip, deflated": zipped(zipfile.ZIP_DEFLATED),
    "tar": lambda p, n, draft: using(tarfile.open(p, "w:gz"), lambda tar: tar.add(draft)),
    "aiofiles": as_text(lambda p: aiofiles.open(p, "w")),
    "os.write": by_descriptor(lambda fd, data, _: os.write(fd, data)),
    "os.write, imported by name": by_descriptor(lambda fd, data, _: put(fd, data)),
    "os.pwrite": by_descriptor(lambda fd, data, _: os.pwrite(fd, data, 0)),
    "os.writev": by_descriptor(lambda fd, data, _: os.writev(fd, [data[:8], data[8:]])),
    "copyfile": placed(shutil.copyfile),
    "copy": placed(lambda draft, p: shutil.copy(draft, p.parent)),
    "copy2": placed(shutil.copy2),
    "copytree": placed(lambda draft, p: shutil.copytree(draft.parent, p)),
    "copyfileobj": opened(
        lambda p: open(p, "wb"), lambda f, n: shutil.copyfileobj(io.BytesIO(n.encode()), f)
    ),
    "move": placed(shutil.move),
    "os.rename": placed(os.rename),
    "os.replace": placed(os.replace),
    "Path.replace": placed(lambda draft, p: draft.replace(p)),
    "aiofiles.os.rename": placed(aiofiles.os.rename),
    "a whole folder": placed(lambda draft, p: draft.parent.rename(p)),
    "relative to folders": with_folders,
    "hard link": placed(lambda draft, p: p.hardlink_to(draft)),
    "symbolic link": placed(lambda draft, p: p.symlink_to(draft)),
}
if hasattr(os, "copy_file_range"):
    WAYS["os.sendfile"] = by_descriptor(lambda fd, data, source: os.sendfile(fd, source, 0, 99))
    WAYS["os.copy_file_range"] = by_descriptor(
        lambda fd, data, source: os.copy_file_range(source, fd, 99)
    )


def contents(path):
    if zipfile.is_zipfile(path):
        return zipfile.Path(path, "a").read_bytes()
    data = path.read_bytes()
    return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data.replace(b"\0", b"")


async def test_each_way_is_read(tmp_path):
    folder, draft = tmp_path / "north", tmp_path / "drafts" / "draft"

    async def attempt(way, note):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        draft.parent.mkdir(exist_ok=True)
        draft.write_text(note)
        await settled(way(folder / "export", note, draft))
        files = [path for path in folder.rglob("*") if path.is_file()]
        return [note.encode() in contents(path) for path in files] == [True]

    await assert_each_is_read(WAYS, attempt, folder.as_uri())


@pytest.mark.parametrize("opener", [open, gzip.open, bz2.open, lzma.open])
@pytest.mark.parametrize("mode", ["wt", "wb"])
async def test_a_file_from_before_the_scenario_keeps_its_writers_apart(opener, mode, tmp_path):
    def send(order):
        file.write(order["note"] if mode == "wt" else order["note"].encode())
        if order["org"] == "south":
            file.flush()

    with opener(tmp_path / "shared", mode) as file:
        kit = await run(Sender(send), "isolation")

    with opener(tmp_path / "shared", "rt") as written:
        assert written.read() == kit.canary("north") + kit.canary("south")
    assert holders(kit) == [("north", "north"), ("south", "south")]
    assert found(kit.verdicts) == set()


async def test_a_writer_that_took_its_method_before_the_scenario(tmp_path):
    def send(order):
        rows.writerow([order["first"]])
        file.flush()

    with closing((tmp_path / "shared").open("w")) as file:
        rows = csv.writer(file)
        kit = await run(Sender(send), "isolation")

    assert holders(kit) == [("north", "north"), ("south", "north")]


async def test_what_is_and_is_not_a_write(tmp_path, monkeypatch):
    (tmp_path / "imported_late.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)

    def send(order):
        print(order["note"], flush=True)
        __import__("imported_late")
        (tmp_path / "imported_late.py").read_text()
        open(tmp_path / "emptied", "w").close()
        with pytest.raises(FileNotFoundError):
            os.replace(tmp_path / "none", tmp_path / "never")

    kit = await run(Sender(send), tenants=["north"])

    assert [(call.operation, call.destination) for call in kit.trace.outside_calls] == [
        ("read", (tmp_path / "imported_late.py").as_uri()),
        ("write", (tmp_path / "emptied").as_uri()),
    ]
