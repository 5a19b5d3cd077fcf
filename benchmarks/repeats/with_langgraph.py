"""LangGraph, with a subgraph for each branch, so that every turn has a checkpoint, and `durability="sync"`.

    python with_langgraph.py start|resume|cached|cleared|rekeyed

`resume` goes on from the thread's last checkpoint. The last three start a new thread, with a `CachePolicy` on the turn
and a cache in SQLite. Its key is the node's input and not its code, so after an edit to the code the user clears the
cache, or changes the key of the turn that was edited. Time travel is left out: a fork from the checkpoint before the
branches runs them all again.
"""

import json
import operator
import sys
import uuid
from typing import Annotated, Any, TypedDict

import job
import model
from langgraph.cache.sqlite import SqliteCache
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import CachePolicy, Send


class Job(TypedDict):
    answers: Annotated[list[tuple[int, str]], operator.add]


class Branch(Job):
    branch: int
    turn: int
    prompt: str
    answer: str


def write_prompt(state: Branch) -> dict[str, Any]:
    return {"prompt": job.prompt_for(state["branch"], state["turn"], state["answer"])}


def take_turn(state: Branch) -> dict[str, Any]:
    answer = job.take_turn(model.call, state["branch"], state["turn"], state["prompt"])
    done = [(state["branch"], answer)] if state["turn"] + 1 == job.TURNS else []
    return {"answer": answer, "turn": state["turn"] + 1, "answers": done}


def main(how: str) -> list[str]:
    def key(state: Branch) -> str:
        return state["prompt"] + " v2" * (how == "rekeyed" and (state["branch"], state["turn"]) == job.EDITED)

    cache = None if how in ("start", "resume") else SqliteCache(path="cache.db")
    if cache and how == "cleared":
        cache.clear()
    branch = StateGraph(Branch, output_schema=Job).add_node(write_prompt).add_edge(START, "write_prompt")
    branch.add_node(take_turn, cache_policy=cache and CachePolicy(key_func=key)).add_edge("write_prompt", "take_turn")
    branch.add_conditional_edges("take_turn", lambda state: END if state["answers"] else "write_prompt")
    sends = [Send("branch", {"branch": each, "turn": 0, "answer": ""}) for each in range(job.BRANCHES)]
    graph = StateGraph(Job).add_node("branch", branch.compile(cache=cache))
    graph.add_conditional_edges(START, lambda _: sends)
    config = {"configurable": {"thread_id": uuid.uuid4().hex if cache else "job"}, "max_concurrency": job.AT_ONCE}
    with SqliteSaver.from_conn_string("langgraph.db") as saver:
        given = None if how == "resume" else {"answers": []}
        state = graph.compile(saver, cache=cache).invoke(given, config, durability="sync")
    return [answer for _, answer in sorted(map(tuple, state["answers"]))]


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1])))
