"""A mock of an OpenAI-compatible server. Run as a script, it spends CPU time on each answer, and prints its port."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(text, reason="stop"):
    choice = {"message": {"content": text}, "text": text, "finish_reason": reason}
    return 200, {"choices": [choice], "usage": {"completion_tokens": 3}}


def echo(body):
    return completion(body["messages"][0]["content"] if "messages" in body else body["prompt"])


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"], body))
        if answer := self.server.answer(body):  # or else it hangs up
            content = answer[1] if isinstance(answer[1], bytes) else json.dumps(answer[1]).encode()
            self.send_response(answer[0])
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *args):
        pass


class ChatServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, answer=echo):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer, self.requests = answer, []
        self.name = f"openai:org/chat@http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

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
