"""A mock of an OpenAI-compatible server. Run as a script, it spends CPU time on each answer, and prints its port."""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-not-a-real-key"


def completion(text, reason="stop"):
    choice = {"message": {"content": text}, "text": text, "finish_reason": reason}
    return 200, {"choices": [choice], "usage": {"completion_tokens": 3}}


def reply(reason="stop", **message):
    return 200, {"choices": [{"message": message, "finish_reason": reason}], "usage": {"completion_tokens": 3}}


def call(name, **arguments):
    return {"id": "1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def stream(*events):
    return 200, "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def question(body):
    """Return the last turn, without the number that starts a timed call."""
    return re.sub(r"^\[\d+\] ", "", body["messages"][-1]["content"] if "messages" in body else body["prompt"])


def echo(body):
    return completion(question(body))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"], body))
        self.server.last_headers = self.headers
        answer = self.server.answer(body)
        if answer:  # or else it hangs up
            self.send(*answer)

    def do_GET(self):
        self.send(200, {"data": self.server.models})

    def send(self, status, content, headers=()):
        self.send_response(status)
        if not isinstance(content, bytes):
            content = json.dumps(content).encode()
            self.send_header("Content-Type", "application/json")
        for name, value in [*headers, ("Content-Length", str(len(content)))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *args):
        pass


class ChatServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, answer=echo):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer, self.requests = answer, []
        self.models = []
        self.name = f"openai:org/chat@http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def bodies(self):
        return [body for _, _, body in self.requests]

    def handle_error(self, request, client_address):
        """A client that has given up is no fault."""

    def __exit__(self, *args):
        self.shutdown()
        self.server_close()


def busy_echo(body):
    end = time.thread_time() + 0.1
    while time.thread_time() < end:
        pass
    return echo(body)


if __name__ == "__main__":
    print(ChatServer(busy_echo).name, flush=True)
    input()
