"""A loopback server for each region, which stands for its model endpoint and takes webhooks."""

import json
import threading
from dataclasses import asdict
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from workflows.models import Compliance


@cache
def local_endpoint(region: str) -> str:
    """The server's URL. It holds no state, and lasts as long as the process."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            is_model = self.path == "/assess"
            answer = asdict(_assess(request, f"local://models-{region}")) if is_model else {}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, format: str, *args: Any) -> None:
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.socket.listen(128)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def _assess(request: dict[str, Any], model: str) -> Compliance:
    application = request["application"]
    amount, income = application["amount"], application["applicant"]["annual_income"]
    if request["credit_score"] < 580:
        return Compliance("fail", "the credit score is too low", model)
    if amount > 5 * income:
        return Compliance("fail", "the amount is over five times the income", model)
    if amount > income:
        return Compliance("review", "the amount is over a year's income", model)
    if not request["employment_confirmed"]:
        return Compliance("review", "employment is unconfirmed", model)
    return Compliance("pass", endpoint=model)
