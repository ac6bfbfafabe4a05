"""An OpenAI-compatible server on loopback. It prefers the response that says "good" more often, and leans to A."""

import contextlib
import http.server
import json
import math
import re
import threading
import time
from collections import Counter

KEY = "sk-for-the-test-0123456789"


def share_for_first(first, second):
    return 1 / (1 + math.exp(second.count("good") - first.count("good") - 1.2))


class StandIn(contextlib.ExitStack):
    """`fault(number, text)` may give a status and a body in place of the answer. A `provider` gives them always."""

    def __init__(self, top=20, fault=lambda number, text: None, seconds=0.0, provider=None):
        super().__init__()
        self.answered, self.requests, server = Counter(), [], self
        numbering = threading.Lock()

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                with numbering:
                    server.requests.append((time.monotonic(), text := body["messages"][0]["content"]))
                    number = len(server.requests)
                if self.headers["Authorization"] != f"Bearer {KEY}":
                    status, reply = 401, {"error": {"message": f"Wrong key {self.headers['Authorization']}"}}
                elif provider:
                    status, reply = provider(body)
                elif body.get("top_logprobs", 0) > top:
                    status, reply = 400, {"error": {"message": "top_logprobs is too high" if top else "no logprobs"}}
                else:
                    status, reply = fault(number, text) or (200, server.answer(text, body))
                time.sleep(seconds)
                content = json.dumps(reply).encode()
                self.send_response(status)
                for name, value in {
                    "Content-Type": "application/json",
                    "Content-Length": len(content),
                    "retry-after-ms": 1000 if status == 429 else 50,
                }.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

            def log_message(self, *_):
                pass

        listening = self.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=listening.serve_forever, args=(0.02,), daemon=True).start()
        listening.handle_error, listening.block_on_close = lambda *_: None, False  # a client may have left
        self.callback(listening.shutdown)
        self.url = f"http://127.0.0.1:{listening.server_port}/v1"

    def answer(self, text, body):
        self.answered[text] += 1
        return completion(body)


def share_in(body):
    return share_for_first(*re.findall(r"<response_.>\n(.*?)\n</response_.>", body["messages"][0]["content"], re.S))


def choice(content, top=None, finish_reason="stop", **more):
    """A chat completion. `top` has the first token's probabilities, the one that was drawn first."""
    listed = [{"token": token, "logprob": math.log(each) if each else -9999.0} for token, each in (top or {}).items()]
    logprobs = {"content": [listed[0] | {"top_logprobs": listed}]} if listed else None
    message = {"role": "assistant", "content": content, **more}
    return {"choices": [{"index": 0, "message": message, "logprobs": logprobs, "finish_reason": finish_reason}]}


def completion(body, **more):
    """The probabilities if they are asked for; else prose that names the loser first, and then the verdict."""
    share = share_in(body)
    if body.get("logprobs"):
        return choice("A", {"A": 0.5 * share, " A": 0.2 * share, "B": 0.7 * (1 - share), "The": 0.3, "I": 0}, "length")
    winner, loser = "AB" if share > 0.5 else "BA"
    said = f"Response {loser}, while polite, is wrong. I do not prefer {loser}.\n\n{winner}"
    return choice("I cannot say." if "refuse" in body["messages"][0]["content"] else said, **more)
