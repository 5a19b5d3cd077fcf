"""Six small flows that any usable agent can pass. Code judges each one, never the agent."""

from __future__ import annotations

import os
from dataclasses import dataclass

from segue import Agent, agent, flow, step


@dataclass
class Address:
    city: str
    postcode: str


@dataclass
class Person:
    name: str
    age: int
    active: bool
    skills: list[str]
    address: Address


def expect(actual: object, expected: object) -> None:
    if actual != expected:
        raise AssertionError(f"Expected {expected!r}, and got {actual!r}")


def talker() -> Agent:
    return agent(access="read", instructions="This is a short test. Use no tools.", timeout=180)


@flow
def nested_object() -> None:
    facts = "Describe this record: Unit, aged 36, active, skilled in python then sql, living in Lyon, postcode 69001."
    expect(talker().data(facts, Person), Person("Unit", 36, True, ["python", "sql"], Address("Lyon", "69001")))


@flow
def branching() -> None:
    ask = talker()
    path = [
        "big" if ask.check("Is 12 greater than 7?") else "small",
        "even" if ask.check("Is 7 even?") else "odd",
    ]
    path.append(ask.choose("What kind of thing is a carrot?", ["animal", "vegetable", "mineral"]))
    expect(path, ["big", "odd", "vegetable"])


@flow
def loop_over_a_list() -> None:
    ask = talker()
    primes = ask.data("List the three smallest prime numbers, smallest first.", list[int])
    expect([ask.data(f"What is {prime} squared?", int) for prime in primes], [4, 9, 25])


def favourite_colour(conversation: Agent) -> str:
    """As a shared module would: it works in whatever conversation its caller has."""
    return conversation.choose("Which colour did I say is my favourite?", ["red", "teal", "amber"])


@flow
def shared_module() -> None:
    ask = talker()
    ask("My favourite colour is teal. Just say OK.")
    expect(favourite_colour(ask), "teal")


@step(readonly=True, version=1)
def random_token() -> str:
    return f"zq{os.urandom(5).hex()}"


@flow
def memory() -> None:
    ask, token, pids = talker(), random_token(), set()
    for prompt in (f"Remember the token {token}. Just say OK.", "Say one.", "Say two.", "Say three."):
        ask(prompt)
        pids.add(ask.pid)
    expect(token in ask("What was the token? Say only the token."), True)
    expect(len({*pids, ask.pid}), 1)


@flow
def correction() -> None:
    seen: list[int] = []

    def reject_the_first(number: int) -> None:
        seen.append(number)
        if number != 4217:
            raise ValueError("The number must be exactly 4217.")

    expect(talker().data("Pick any whole number from 1 to 9.", int, validate=reject_the_first), 4217)
    expect(len(seen) > 1, True)


FLOWS = {
    "a nested object with five fields": nested_object,
    "if/else and a three-way choice": branching,
    "a loop driven by a returned list": loop_over_a_list,
    "a shared module using the caller's conversation": shared_module,
    "a random token recalled over five turns in one process": memory,
    "a validator that rejects the first answer": correction,
}
