"""A deterministic OpenAI-compatible server for run.sh: `python mock.py PORT`.

"new" is clearly worse than "old" at sums and at copying. On products the two are as good as each other, and a few
answers flip each way. Their answers vary between repeats of a prompt; those of "steady" do not. "flaky" is "old", but
refuses three questions with HTTP 400. A token is a character.
"""

import hashlib
import json
import re
import sys
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

asked = Counter()


def draw(*key):
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:4], "big") / 2**32


def solve(model, prompt):
    """The model's answer to the sum or product in the prompt."""
    a, operator, b = re.search(r"(\d+) (plus|times) (\d+)", prompt).groups()
    truth = int(a) + int(b) if operator == "plus" else int(a) * int(b)
    skill = 0.4 if (model, operator) == ("new", "plus") else 0.8
    if model != "steady":
        asked[model, prompt] += 1
        skill += 0.4 * (draw(model, prompt, asked[model, prompt]) - 0.5)
    return truth if draw(a, operator, b) < skill else truth + (1 if int(a) % 2 else 100)


def generate(model, prompt):
    if prompt.startswith("Copy: "):
        words = prompt.splitlines()[0].split()[1:]
        return " ".join(w for w in words if draw(model, prompt, w) > (0.3 if model == "new" else 0.05))
    answer = solve(model, prompt)
    return f"The answer is {answer}" if draw("wordy", prompt) < 0.25 else str(answer)


def echo(model, text):
    """Log probabilities of the text and one more token. The model's own answer is the greedy continuation."""
    context = text[: text.index("A:") + 2]
    asked.pop((model, context), None)  # every choice of a question meets the same answer
    answer = solve(model, context)
    if claim := re.search(r"equal to (\d+)", context):
        answer = "yes" if int(claim[1]) == answer else "no"
    greedy = f"{context} {answer}"
    scale = 0.5 + draw(model, text)
    logprobs = [round(-scale * (0.2 if greedy.startswith(text[: i + 1]) else 1), 3) for i in range(len(text) + 1)]
    return {"token_logprobs": logprobs, "top_logprobs": [{"x": round(-scale * 0.2, 3)}] * len(logprobs)}


def respond(path, body):
    if path == "/tokenize":
        return 200, {"tokens": [ord(c) for c in body["prompt"]]}
    model = body["model"]
    prompt = body["messages"][-1]["content"] if "messages" in body else body["prompt"]
    if model == "flaky" and re.search(r"\b(17|23|29) (plus|times)", prompt):
        return 400, {"error": {"message": "The mock refuses this question.", "type": "invalid_request_error"}}
    behaviour = "old" if model == "flaky" else model
    if "messages" in body:
        choice = {"message": {"role": "assistant", "content": generate(behaviour, prompt)}}
    elif body.get("echo"):
        choice = {"text": prompt, "logprobs": echo(behaviour, prompt)}
    else:
        choice = {"text": generate(behaviour, prompt)}
    return 200, {
        "id": "mock",
        "object": "chat.completion" if "messages" in body else "text_completion",
        "created": 0,
        "model": model,
        "choices": [{"index": 0, "finish_reason": "stop", **choice}],
        "usage": {"prompt_tokens": len(prompt), "completion_tokens": 1, "total_tokens": len(prompt) + 1},
    }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/v1/reset":
            asked.clear()
        self.reply(200, {"eos_token": "~"})  # what lm-eval wants from /tokenizer_info

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/detokenize":
            self.reply(200, {"prompt": "".join(map(chr, body["tokens"]))})
        else:
            self.reply(*respond(self.path, body))

    def reply(self, status, payload):
        data = json.dumps(payload).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
