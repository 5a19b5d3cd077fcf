"""A scripted model on loopback, so that tests can drive the real agent programs for free.

The script travels in the prompt, so parallel, resumed and forked conversations need no set-up:

    with serve() as server:
        dev("Greet. " + script({"shell": "echo hi"}, {"text": "I said hi."}))

Step N answers the Nth model call since that prompt, later messages without a script included.

    {"text": "hi"}                          an answer; "repeat": n makes it n times as long, and with
                                            "at_limit" it ends at the model's limit on output
    {"json": {...}}                         an answer that is this value
    {"shell": "echo hi"}                    the agent's own shell tool
    {"write": "/abs/path", "content": "x"}  the agent's own file tool
    {"tool": "name", "args": {...}}         any tool on offer whose name ends so
    {"status": 429}                         an HTTP error, with optional "retry_after", "message", "type",
                                            and "error" (more fields for its body)
    {"drop": True}                          a stream that is cut after its first event, or "after" a share of its
                                            events, such as 0.5. It may first "hang" some seconds. With "clean",
                                            it ends as a whole HTTP reply does, as behind a proxy

A tool step may have "text" to say first, and any step may "sleep" some seconds. With "times": n, a
failing step fails n times and then answers. Equal steps share that count; an "id" sets one apart.

Past the last step the answer is "done: <last tool result>". A prompt with a tag such as `#t1` ends an
earlier script, and is answered "model=<model> seen=<every tag so far>", which shows the context sent.
Every call reports 100 input, 40 cached and 10 output tokens.
"""

from __future__ import annotations

import json
import math
import re
import socket
import sys
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import zip_longest
from typing import Any, Self

from segue.testing.model_apis import INPUT, Json, Message, Reply, Request, parse, render

__all__ = ["Brain", "Message", "ModelServer", "Request", "Step", "follow_script", "script", "serve"]

Step = Mapping[str, Any]
Brain = Callable[[Request], Step]

_MARK = "@@"
_FILLER = "[The previous response was interrupted before it completed.]"  # Gemini CLI puts this in the model's mouth.
_TAG = re.compile(r"#t\w+")
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def script(*steps: Step) -> str:
    """Text to put anywhere in a prompt."""
    return _MARK + json.dumps(steps)


def follow_script(request: Request) -> Step:
    """The default brain: take the next step of the newest script."""
    history = request.history
    for at, (role, text) in reversed(list(enumerate(history))):
        if role == "user" and _MARK + "[" in text:
            return _next_step(_last_script(text), history[at + 1 :])
        if role == "user" and _TAG.search(text):
            break
    tags = [tag for role, text in history if role == "user" for tag in _TAG.findall(text)]
    return {"text": f"model={request.model} seen={','.join(tags)}"}


def _last_script(text: str) -> list[Step]:
    """A script may hold another, for a sub-agent. Only the outer ones count here."""
    steps: list[Step] = []
    end = 0
    while (start := text.find(_MARK + "[", end)) >= 0:
        try:
            steps, end = json.JSONDecoder().raw_decode(text, start + len(_MARK))
        except ValueError:
            end = start + len(_MARK)
    return steps


def _next_step(steps: Sequence[Step], since: Sequence[Message]) -> Step:
    roles = [message.role for message in since if message.text != _FILLER]
    results = [message.text for message in since if message.role == "result"]
    answers = sum(role == "assistant" and then != "call" for role, then in zip_longest(roles, roles[1:]))
    if (taken := len(results) + answers) < len(steps):
        return steps[taken]
    return {"text": "done: " + (results[-1][:400] if results else "")}


def _reply(request: Request, step: Step) -> Reply:
    if "json" in step:
        return Reply(json.dumps(step["json"]))
    if "tool" in step:
        args = step.get("args", {})
        ways = {name: args for name in request.tools if name.endswith(step["tool"])}
        # Codex's own models reach every tool through JavaScript.
        name_in_script = f"Object.keys(tools).find(name => name.endsWith({json.dumps(step['tool'])}))"
        ways.setdefault("exec", f"text(await tools[{name_in_script}]({json.dumps(args)}))")
    elif "shell" in step:
        ways = _ways_to_run(step["shell"])
    elif "write" in step:
        ways = _ways_to_write(request, step["write"], step.get("content", ""))
    else:
        return Reply(step.get("text", "recovered") * step.get("repeat", 1), at_limit=step.get("at_limit", False))
    for name, args in ways.items():
        if name in request.tools:
            return Reply(step.get("text"), name, args)
    return Reply("no such tool; offered: " + ",".join(request.tools))


def _ways_to_run(line: str) -> dict[str, Json | str]:
    # Codex leaves a command running and moves on, unless it is told to wait.
    command = {"cmd": line, "yield_time_ms": 30_000}
    return {
        **{name: {"command": line, "description": "scripted"} for name in ("Bash", "bash", "run_shell_command")},
        "shell": {"command": line},
        "exec_command": command,
        "exec": f"text(await tools.exec_command({json.dumps(command)}))",
    }


def _ways_to_write(request: Request, path: str, content: str) -> dict[str, Json | str]:
    lines = "".join(f"+{line}\n" for line in content.splitlines())
    patch = f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch"
    # Two agents have a tool called `write`, and name its argument differently.
    key = "filePath" if '"filePath"' in json.dumps(request.tools.get("write")) else "path"
    return {
        "Write": {"file_path": path, "content": content},
        "write_file": {"file_path": path, "content": content},
        "write": {key: path, "content": content},
        "apply_patch": patch,
        "exec_command": {"cmd": f"apply_patch <<'EOF'\n{patch}\nEOF"},
        "exec": f"text(await tools.apply_patch({json.dumps(patch)}))",
    }


def _frame(event: Json) -> str:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


class ModelServer(ThreadingHTTPServer):
    """Made by `serve`. Leaving its `with` block stops it."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, brain: Brain, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.brain = brain
        self.requests: list[Request] = []
        """Every model call so far, oldest first."""
        self.closed = threading.Event()
        self._failures: Counter[str] = Counter()
        self._lock = threading.Lock()

    def fails(self, step: Step) -> bool:
        if "status" not in step and "drop" not in step:
            return False
        key = json.dumps(step, sort_keys=True)
        with self._lock:
            self._failures[key] += 1
            return bool(self._failures[key] <= step.get("times", math.inf))

    def handle_error(self, request: socket.socket | tuple[bytes, socket.socket], client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # An interrupted agent just hangs up.
            super().handle_error(request, client_address)

    def close(self) -> None:
        self.closed.set()
        self.shutdown()
        self.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def serve(brain: Brain = follow_script, *, port: int = 0) -> ModelServer:
    """Start a server. `brain` picks the step that answers each model call."""
    server = ModelServer(brain, port)
    threading.Thread(target=server.serve_forever, args=(0.02,), name="model-server", daemon=True).start()
    return server


class _Handler(BaseHTTPRequestHandler):
    server: ModelServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self._send_json(404, {"error": {"message": "not scripted"}})

    do_HEAD = do_GET

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        # Gemini's paths end in `<model>:<action>`.
        model, _, action = self.path.partition("?")[0].rpartition("/")[2].rpartition(":")
        match action:
            case "messages":
                self._answer(parse("anthropic", json.loads(body)))
            case "responses":
                self._answer(parse("responses", json.loads(body)))
            case "completions":
                self._answer(parse("chat", json.loads(body)))
            case "generateContent" | "streamGenerateContent":
                in_path = {"model": model, "stream": action.startswith("stream")}
                self._answer(parse("gemini", json.loads(body) | in_path))
            case "count_tokens" | "countTokens":
                self._send_json(200, {"input_tokens": INPUT, "totalTokens": INPUT})
            case _:
                self.do_GET()

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _answer(self, request: Request) -> None:
        self.server.requests.append(request)
        step = self.server.brain(request)
        self.server.closed.wait(step.get("sleep", 0))
        failing = self.server.fails(step)
        if failing and "status" in step:
            self._refuse(step)
            return
        whole, events = render(request, _reply(request, step))
        if request.body.get("stream"):
            frames = [_frame(event) for event in events] + ["data: [DONE]\n\n"] * (request.api == "chat")
            if failing:  # Never the last event.
                frames = frames[: min(max(1, int(len(events) * step.get("after", 0))), len(events) - 1)]
            cut = failing and not step.get("clean")
            self._send(200, "".join(frames), {"content-type": "text/event-stream"}, cut=cut)
        else:
            self._send(200, json.dumps(whole), {"content-type": "application/json"}, cut=failing)
        if failing:
            self.server.closed.wait(step.get("hang", 0))

    def _refuse(self, step: Step) -> None:
        status = step["status"]
        kind = step.get("type") or _ERROR_TYPES.get(status, "api_error")
        error = {"type": kind, "code": kind, "message": step.get("message", f"scripted {status}")}
        headers = {"retry-after": str(step["retry_after"])} if "retry_after" in step else {}
        self._send_json(status, {"type": "error", "error": error | step.get("error", {})}, **headers)

    def _send_json(self, status: int, document: Json, /, **headers: str) -> None:
        self._send(status, json.dumps(document), {"content-type": "application/json", **headers})

    def _send(self, status: int, text: str, headers: Mapping[str, str], *, cut: bool = False) -> None:
        data = text.encode()
        self.send_response(status)
        # A cut connection promises one byte more than it sends.
        for name, value in {**headers, "content-length": str(len(data) + cut)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)
        self.close_connection |= cut
