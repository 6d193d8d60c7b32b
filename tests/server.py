"""A loopback web server with fixed answers."""

import hashlib
import io
import json
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pyarrow.parquet

COMMIT = "a" * 40


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.server.bodies.append(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        path = unquote(urlsplit(self.path).path).replace(COMMIT, "main")
        self.server.requests.append(path)
        body = self.server.files.get(path)
        usual = self.server.broken.get(path, 404 if body is None else 200)
        self.send_response(status := self.server.statuses.pop(0) if self.server.statuses else usual)
        for name, value in self.server.extra_headers.items():
            self.send_header(name, value)
        if 300 <= status < 400:
            self.send_header("Location", path)
        if body is None:
            self.send_header("X-Error-Code", "EntryNotFound")
        body = body or b""
        self.send_header("Content-Length", str(len(body) + self.server.missing_bytes))
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = answer

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.requests, self.missing_bytes = {}, [], 0
        self.bodies, self.statuses = [], []  # what was posted, and the codes of the next answers
        self.broken, self.extra_headers = {}, {}  # the codes of some paths, and what every answer adds
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, name, files, kind="models"):
        """The parts of the Hub's API that its clients read."""
        entries = [{"type": "file", "path": path, "size": len(body), "oid": COMMIT} for path, body in files.items()]
        info = {"id": name, "sha": COMMIT, "siblings": [{"rfilename": path} for path in files]}
        answers = {"": info, "/revision/main": info, "/tree/main": entries, "/paths-info/main": entries}
        self.files |= {f"/api/{kind}/{name}{path}": json.dumps(answer).encode() for path, answer in answers.items()}
        self.files |= {
            f"/{kind}/{name}/resolve/main/{path}".removeprefix("/models"): body for path, body in files.items()
        }

    def publish_data(self, name, files):
        self.publish(name, files, "datasets")

    def publish_model(self, name, folder):
        self.publish(name, {file.name: file.read_bytes() for file in folder.iterdir()})

    def as_hub(self, home):
        """The environment of a process that takes this server for the Hub."""
        environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        return environment | {"HF_ENDPOINT": self.url, "HF_HOME": str(home), "HF_UPDATE_DOWNLOAD_COUNTS": "0"}

    def __exit__(self, *args):
        self.shutdown()
        self.server_close()


def parquet(rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), buffer := io.BytesIO())
    return buffer.getvalue()


def closed_url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"http://127.0.0.1:{listener.getsockname()[1]}"
