import os
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
from datetime import UTC, datetime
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
        self.server.heads.append(f"{self.path} {self.headers}".encode())
        path = self.path.partition("?")[0]
        self.send_response({"/moved": 307, "/denied": 403}.get(path, 200))
        self.send_header("Location", "/here")
        self.send_header("Content-Length", str(len(self.server.answer)))
        if not self.server.keeps_alive:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else self.server.answer)

    do_GET = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_OPTIONS = do_POST

    def do_CONNECT(self):
        """As a proxy, whose tunnels end at this same server."""
        self.send_response(200)
        self.end_headers()
        self.connection = self.server.tls.wrap_socket(self.connection, server_side=True)
        self.rfile, self.wfile = self.connection.makefile("rb"), self.connection.makefile("wb", 0)
        self.close_connection = False

    def finish(self):
        super().finish()
        self.connection.close()

    def log_message(self, *_):
        pass


def serve(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.url = [], f"http://127.0.0.1:{server.server_port}"
        server.heads, server.answer, server.keeps_alive = [], b"ok", False
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http", "https")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def eu():
    yield from serve()


@pytest.fixture
def us():
    yield from serve()


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    """A server's context, with a certificate that nobody has signed."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    days = datetime(2020, 1, 1, tzinfo=UTC), datetime(2100, 1, 1, tzinfo=UTC)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *days)
    pem, path = serialization.Encoding.PEM, tmp_path_factory.mktemp("tls") / "server.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(secret + certificate.sign(key, hashes.SHA256()).public_bytes(pem))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


@pytest.fixture
def secure(tls):
    yield from serve(tls)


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
