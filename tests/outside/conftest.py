import os
import shutil
import socket
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.tools import require_tool


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Transfer-Encoding") == "chunked":
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        self.server.bodies.append(body)
        path = self.path.partition("?")[0]
        self.send_response({"/moved": 307, "/denied": 403}.get(path, 200))
        self.send_header("Location", "/here")
        self.send_header("Content-Length", "2")
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(b"ok")

    do_GET = do_PUT = do_POST

    def log_message(self, *_):
        pass


def serve():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def eu():
    yield from serve()


@pytest.fixture
def us():
    yield from serve()


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(scope="session")
def postgres():
    """The port of a PostgreSQL on loopback, with a table `notes`."""
    initdb, control = require_tool("initdb", "postgresql"), require_tool("pg_ctl", "postgresql")
    is_root = os.geteuid() == 0  # It refuses to run as root, and so needs a folder open to others.
    parent = "/tmp" if is_root else None
    with tempfile.TemporaryDirectory(dir=parent) as folder, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port, data, as_user = probe.getsockname()[1], os.path.join(folder, "data"), {}
        probe.close()
        if is_root:
            shutil.chown(folder, "nobody")
            as_user = {"user": "nobody"}

        def run(*command):
            subprocess.run(command, cwd=folder, check=True, timeout=120, **as_user)

        run(
            initdb,
            "-D",
            data,
            "-U",
            "shop",
            "-A",
            "trust",
            "--no-sync",
            "--no-locale",
            "-E",
            "UTF8",
        )
        options = f"-h 127.0.0.1 -p {port} -k {folder} -F"
        run(control, "start", "-D", data, "-w", "-l", f"{data}.log", "-o", options)
        try:
            import psycopg

            with psycopg.connect(f"host=127.0.0.1 port={port} user=shop dbname=postgres") as db:
                db.execute("CREATE TABLE notes (note text, idempotency_key text)")
            yield port
        finally:
            run(control, "stop", "-D", data, "-m", "immediate")
