"""Segue, with its default settings. Running it again resumes it, and `yes` is the consent to drop finished work.

python with_segue.py turns|steps
"""

import functools
import json
import sys

import job
import model

from segue import agent, flow, parallel, step
from segue.testing import ScriptedAgent


@step
def turn_as_step(branch: int, turn: int, prompt: str) -> str:
    return job.take_turn(model.call, branch, turn, prompt)


@flow
def main(how: str) -> list[str]:
    def work(branch: int) -> str:
        take_turn = functools.partial(job.take_turn, agent()) if how == "turns" else turn_as_step
        answer = ""
        for turn in range(job.TURNS):
            answer = take_turn(branch, turn, job.prompt_for(branch, turn, answer))
        return answer

    return parallel(work, range(job.BRANCHES), limit=job.AT_ONCE)


if __name__ == "__main__":
    run = main.run(sys.argv[1], id="job", agent=ScriptedAgent(model.call), yes=True)
    if run.status != "completed":
        raise RuntimeError(f"The run ended {run.status}.") from run.error
    print(json.dumps(run.result))
