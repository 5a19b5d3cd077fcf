"""Who takes the generated turns: a quick agent in the flow's process, or a real one with a scripted model."""

import itertools
import json
import os
import re
import shlex
import sys

from faults import acting

from segue import Usage
from segue.agents.dialogue import CONTINUE
from segue.extend import Answer, Position

PROGRAM = [sys.executable, "-IS", acting.__file__]
TOKENS = 10
"""The output tokens of a request."""


class Talker:
    """An agent whose conversations are files, so that they outlive a kill as a real agent's do."""

    pid = None

    def __init__(self, id=None, folder=None):
        self.id, self.folder = id, folder

    def open(self, settings, host, start):
        if start and not start.turn:
            return Talker(start.conversation, settings.cwd)
        fork = Talker(os.urandom(8).hex(), settings.cwd)
        fork.save(Talker(start.conversation).load()[: int(start.turn)] if start else [])
        return fork

    def turn(self, request, observer):
        observer.moved(Position(self.id))
        history, prompt = self.load(), request.prompt.removeprefix(CONTINUE)
        if prompt != request.prompt and history[-1:] == [prompt]:
            history.pop()
        self.save([*history, prompt])
        text = acting.act(self.folder, *prompt.split(), *history)
        observer.spent(Usage(output=TOKENS), None)
        observer.moved(Position(self.id, str(len(history) + 1)))
        return Answer([text])

    def load(self):
        return json.loads(acting.read(acting.world("talks", self.id)))

    def save(self, history):
        acting.write(draft := acting.world("talks", f"{self.id}.new"), json.dumps(history))
        os.replace(draft, acting.world("talks", self.id))

    def interrupt(self):
        pass

    def close(self):
        pass


def brain(request):
    """Has the agent run the step in its shell, and tells that step which prompts the model was really sent."""
    prompts, value = [], None
    for role, text in request.history:
        if role == "user" and (found := re.findall(r"turn top\S+ \d+", text)):
            prompts, value = prompts + found, None
        elif role == "result":
            value = re.search(r"<(\w{12})>|$", text)[1] or text
    if value or not prompts or not request.tools:
        return {"text": value or "Nothing to do."}
    *history, prompt = (each for each, _ in itertools.groupby(prompts))  # A turn that is continued comes twice.
    return {"shell": shlex.join([*PROGRAM, *prompt.split(), *history])}
