"""A chat server with known delays, which costs little CPU. Run as a script, it prints its name and serves until its
input closes.

A request's last message gives the seconds to its first token, the seconds to its end, and its tokens: "0.1 0.3 20".
"""

import asyncio
import json
import re
import sys

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: %s\r\nTransfer-Encoding: chunked\r\n\r\n"
END = b"0\r\n\r\n"


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def event(delta, reason=None, **more):
    choice = {"index": 0, "delta": delta, "finish_reason": reason}
    content = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "paced", "choices": [choice]}
    return chunk(f"data: {json.dumps(content | more)}\n\n".encode())


ROLE = event({"role": "assistant", "content": ""})  # real servers send this before any token
TOKEN = event({"content": "word "})


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport
        self.received = b""

    def data_received(self, data):
        self.received += data
        head, found, body = self.received.partition(b"\r\n\r\n")
        length = re.search(rb"content-length: (\d+)", head.lower())
        if not found or (length and len(body) < int(length[1])):
            return
        self.received = b""
        if length:
            self.answer(json.loads(body))
        else:
            self.send(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")

    def answer(self, request):
        first, last, tokens = map(
            float, re.search(r"([\d.]+) ([\d.]+) (\d+)", request["messages"][-1]["content"]).groups()
        )
        later = asyncio.get_running_loop().call_later
        usage = {"completion_tokens": int(tokens)}
        if not request.get("stream"):
            choice = {"message": {"content": "word " * int(tokens)}, "finish_reason": "stop"}
            content = json.dumps({"choices": [choice], "usage": usage}).encode()
            later(last, self.send, HEAD % b"application/json" + chunk(content) + END)
            return
        self.send(HEAD % b"text/event-stream" + ROLE)
        for token in range(int(tokens) - 1):
            later(first + (last - first) * token / (tokens - 1), self.send, TOKEN)
        later(last, self.send, TOKEN + event({}, "stop", usage=usage) + chunk(b"data: [DONE]\n\n") + END)

    def send(self, data):
        if not self.transport.is_closing():
            self.transport.write(data)


async def serve():
    loop = asyncio.get_running_loop()
    server = await loop.create_server(Connection, "127.0.0.1", 0, backlog=1024)
    print(f"openai:paced@http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await loop.run_in_executor(None, sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(serve())
