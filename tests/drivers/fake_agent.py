"""Stands in for `claude` or `codex`, to do what the real ones cannot be made to.

Usage: fake_agent.py claude|codex VERSION. The first word of each prompt names a method below.
"""

import json
import os
import signal
import subprocess
import sys
import time

NAME, VERSION = sys.argv[1:3]


def send(**frame):
    print(json.dumps(frame), flush=True)


def receive():
    return json.loads(sys.stdin.readline() or sys.exit())


class Fake:
    def echo(self, text):
        self.answer(text)

    def huge_line(self, megabytes):
        self.answer("x" * (int(megabytes) << 20))

    def flood_stderr(self, then):
        os.write(2, b"\xff" + b"x" * (1 << 20) + b"the last words")
        if then == "crash":
            sys.exit(3)
        self.answer("survived")

    def noise(self, _):
        os.write(1, b'Update available!\n\n\xff\xfe\n[1, 2]\n"text"\n{"cut": \n{}\n')
        self.odd_frames()
        self.answer("survived")

    def linger(self, _):
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        self.answer(str(child.pid))
        self.go_deaf("")

    def answer_and_exit(self, _):
        self.answer("last words")
        sys.exit()

    def exit_and_leave_a_child(self, _):
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        sys.exit(3)

    def go_deaf(self, _):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(600)

    def environment(self, _):
        self.answer(json.dumps(dict(os.environ)))

    def for_free(self, text):
        self.answer(text, tokens=0)

    def behind_another_turn(self, _):
        self.answer("not yours", turn="another")
        self.answer("yours")

    def unknown_request(self, _):
        self.answer(json.dumps(self.ask_the_unknown()))

    def request_after_the_turn(self, marker):
        self.answer("done")
        with open(marker, "w") as file:
            json.dump(self.ask_the_unknown(), file)

    def take_turn(self, prompt):
        method, _, argument = prompt.partition(" ")
        getattr(self, method)(argument)


class Claude(Fake):
    def serve(self):
        hello = {"claude_code_version": VERSION, "hooks_applied": True, "hook_on_failure_supported": True}
        while frame := receive():
            if frame["type"] == "user":
                self.turn = frame["uuid"]
                self.take_turn(frame["message"]["content"])
            elif frame["type"] == "control_request":
                response = {"subtype": "success", "request_id": frame["request_id"], "response": hello}
                send(type="control_response", response=response)

    def answer(self, text, tokens=10, turn=None, model="fake"):
        content, usage = [{"type": "text", "text": text}], {"output_tokens": tokens}
        send(
            type="assistant",
            uuid="line",
            message={"id": text[:9], "model": model, "content": content, "usage": usage},
        )
        send(type="result", subtype="success", result=text, user_message_uuid=turn or self.turn)

    def odd_frames(self):
        send(type="something_new", message=7)
        send(type="assistant", message=None)
        send(type="stream_event", event={"type": "content_block_delta", "delta": {"type": "new_delta"}})
        send(type="rate_limit_event", rate_limit_info={"status": "allowed_warning", "resetsAt": 1})

    def limit_event(self, resets_at):
        send(type="rate_limit_event", rate_limit_info={"status": "rejected", "resetsAt": int(resets_at)})
        self.answer("You've hit your limit", tokens=0)

    def stop_for(self, reason):
        send(type="assistant", message={"id": "m", "content": [{"type": "text", "text": "I will"}]})
        send(type="result", subtype="success", stop_reason=reason, user_message_uuid=self.turn)

    def notice_after_work(self, text):
        send(type="assistant", message={"id": "work", "content": [], "usage": {"output_tokens": 10}})
        self.answer(text, tokens=0, model="<synthetic>")

    def ask_the_unknown(self):
        send(type="control_request", request_id="r", request={"subtype": "something_new"})
        return receive()["response"]


class Codex(Fake):
    def serve(self):
        self.turn, self.total = "", 0
        results = {"initialize": {"userAgent": f"segue/{VERSION}"}, "thread/start": {"thread": {"id": "t"}}}
        while frame := receive():
            if frame.get("method") == "turn/start":
                self.turn += "u"
                send(id=frame["id"], result={"turn": {"id": self.turn}})
                self.take_turn(frame["params"]["input"][0]["text"])
            elif "id" in frame and "method" in frame:
                send(id=frame["id"], result=results.get(frame["method"], {}))

    def tell(self, method, turn=None, **params):
        send(method=method, params={"threadId": "t", "turnId": turn or self.turn, **params})

    def answer(self, text, tokens=10, turn=None):
        self.total += tokens
        usage = {"total": {"outputTokens": self.total}, "last": {"outputTokens": tokens}}
        self.tell("item/completed", turn, item={"type": "agentMessage", "id": "m", "text": text})
        self.tell("thread/tokenUsage/updated", turn, tokenUsage=usage)
        ended = {"id": turn or self.turn, "status": "completed"}
        send(method="turn/completed", params={"threadId": "t", "turn": ended})

    def in_phases(self, phases):
        for number, phase in enumerate(phases.split()):
            self.tell("item/completed", item={"type": "agentMessage", "id": "m", "text": str(number), "phase": phase})
        self.answer("")

    def odd_frames(self):
        send(method="something/new")
        send(method="something/new", params=[1])
        send(id=999, result={})
        self.tell("something/new")
        self.tell("item/started", item={"type": "somethingNew", "id": "n"})
        send(method="account/rateLimits/updated", params={"rateLimits": {"primary": {"usedPercent": 95}}})

    def limit_event(self, resets_at):
        window = {"usedPercent": 100, "resetsAt": int(resets_at)}
        send(method="account/rateLimits/updated", params={"rateLimits": {"secondary": window}})
        self.answer("You've hit your usage limit.", tokens=0)

    def ask_the_unknown(self):
        send(id=1, method="something/new", params={"threadId": "t"})
        first = receive()
        send(id="x", method="something/new")
        assert "error" in receive()
        return first


if "--version" in sys.argv:
    print(VERSION)
elif VERSION == "ancient":
    sys.exit({"claude": "error: unknown option '--print'", "codex": "error: unrecognized subcommand"}[NAME])
elif VERSION == "stuck":
    time.sleep(600)
else:
    {"claude": Claude, "codex": Codex}[NAME]().serve()
