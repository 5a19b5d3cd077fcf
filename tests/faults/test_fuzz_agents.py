"""Spoilt frames, answers and shell lines: only a SegueError comes out, and never a false answer or a wrong verdict."""

import dataclasses
import fnmatch
import json
import os
import random
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from unittest import mock

import pytest
from drivers.conftest import DRIVERS
from drivers.harness import LONG, Host, Recorder
from faults.frames import Playback, recording, spoil
from faults.scale import SEED, size
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from support import posix_only

from segue import AgentMissing, SegueError
from segue.agents import answers
from segue.agents.destructive import harm
from segue.agents.driver import Request, Settings, ToolCall
from segue.agents.drivers.limits import is_limit_notice, reset_time
from segue.agents.policy import Policy
from segue.core.schemas import Shape
from segue.testing import isolated, script, serve

# Frames

FRAMES = {"claude": size(60, 800), "codex": size(60, 800), "opencode": size(0, 300), "gemini": size(0, 300)}
ANSWER = "Both halves of the answer."


def take_turn(name, cwd, prompt, process=None):
    """Returns the answer, and what its observer was told."""
    with ExitStack() as stack:
        host = Host(stack)
        if process:
            host.start = lambda *_, **__: process
        with closing(DRIVERS[name]().open(Settings(cwd, "full"), host, None)) as conversation:
            return conversation.turn(Request(prompt), observer := Recorder()), observer


@posix_only
@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("name", [name for name, count in FRAMES.items() if count])
def test_a_spoilt_frame_gives_the_right_answer_or_an_error(name, tmp_path, here, record_property):
    prompt = script({"text": "Let me look.", "shell": "echo hi"}, {"write": str(here / "a")}, {"text": ANSWER})

    def play(spoilt):
        frames, change = spoilt
        try:
            answer, told = take_turn(name, here, prompt, Playback(frames, 0.3))
        except SegueError:
            return "refused"
        except Exception as error:
            return f"{error!r} after {change}"
        ids = [each for position in told.positions for each in dataclasses.astuple(position)]
        sound = all(isinstance(each, str | None) for each in (answer.model, *told.models, *ids)) and all(
            type(total.tokens) is int and total.tokens >= 0 and (total.usd or 0) >= 0 for total in told.totals
        )
        return "answered" if sound and answer.messages[-1:] == [ANSWER] else f"{answer!r:.200} after {change}"

    with serve() as server:
        try:
            program = isolated(name, server, tmp_path / "home")
        except AgentMissing as error:
            pytest.skip(str(error))
        with mock.patch.dict(os.environ, program.environ, clear=True):
            with recording() as frames:
                take_turn(name, here, prompt)
            assert take_turn(name, here, prompt, Playback(frames, LONG))[0].messages[-1] == ANSWER
            dice = random.Random(SEED)
            with ThreadPoolExecutor(4) as pool:
                outcomes = list(pool.map(play, (spoil(frames, dice) for _ in range(FRAMES[name]))))
    assert [each for each in outcomes if each not in ("answered", "refused")] == []
    record_property("spoilt frames", len(outcomes))
    record_property("spoilt frames that ended a turn", outcomes.count("refused"))


# Answers

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6)
PIECES = [*"[]{}\",:'`\\\n \t", "```", "```json\n", "\n```\n", "1", "1e999", "9" * 400, "true", "null", "no", "Answer:"]
PIECES += ['"a"', '{"answer": ', "[1]", "- [ ] ", "\r\n", "\u2028", "\0", '"\\ud800"', "[" * 70, "]" * 70]
NOISE = st.lists(st.sampled_from(PIECES), max_size=20).map("".join)
NESTED = {"type": ["array", "number"], "items": {"$ref": "#"}, "multipleOf": 0.5}
SHAPES = [Shape(each) for each in (bool, str, float, ["a", 1], list[int], dict[str, float], list[str] | None, NESTED)]
ANY_LIST = Shape({"type": "array"})
ANSWERS = size(100, 800)


@seed(SEED)
@settings(max_examples=ANSWERS, derandomize=False)
@given(st.lists(NOISE, min_size=1, max_size=3), st.sampled_from(SHAPES))
def test_noise_is_rejected_or_gives_a_value_that_fits(messages, shape):
    with suppress(answers.Rejected):
        data = answers.extract(messages, shape)
        answers.accept(data, shape, None)
        assert shape.errors(json.loads(json.dumps(data, allow_nan=False))) == []


@seed(SEED)
@settings(max_examples=ANSWERS, derandomize=False)
@given(NOISE, st.lists(VALUES, min_size=1), st.sampled_from([None, 1]), st.booleans(), st.data())
def test_the_last_value_is_found_whole_and_never_in_part(noise, value, indent, escaped, data):
    start, text = (
        f"{noise}\n```json\n[0]\n```\nNo, rather:\n```json\n",
        json.dumps(value, indent=indent, ensure_ascii=escaped),
    )
    assert answers.extract([f"{start}{text}\n```"], ANY_LIST) == value
    with pytest.raises(answers.Rejected):
        answers.extract([start + text[: data.draw(st.integers(1, len(text) - 1))]], ANY_LIST)


# Shell lines

ALLOW = ["ok *", "make test", "one docs/?", "two docs/*", "*.sh *", "CI=* make all"]
PROGRAMS = ["ok", "make", "one", "two", "run.sh", "bad", "cat", "ls", "grep"]
STARTS = ["ok", "make test", "one", "two", "run.sh", "CI=1 make all", "cat", "ls", "grep x", "cd docs", "echo"]
STARTS += ["bad", "A=x.sh bad", "'ok'", "o\\k", "\xa0ok", "*.sh", "b*"]
WORDS = ["a", "docs/a", "docs/*", "docs/?", "docs/.*", "docs/.?/..", "docs/[!x]*", "*", "l*", "link", "..", "~", "bad"]
WORDS += ['"\\$x"', "'$x'", "a\xa0", "2>&1", ">/dev/null", "'; bad'", '"a b"', "\\;", "test", "-n", "x=1", "''"]
MARKS = [*";|&\n\r\t\x0b\x1c'\"\\#`$(){}<>!=*?[]~", "&&", "||", "|&", "$(bad)", "`bad`", "\\\n", "{a,b}", "$x", ">x"]
STAND_IN = '#!/bin/sh\nprintf "%s\\0" "$PWD" "${0##*/}" "$@" > "$LOG/$$"\n'


def some_line(dice):
    commands = [" ".join([dice.choice(STARTS), *dice.choices(WORDS, k=dice.choice([0, 1, 1, 2]))]) for _ in range(2)]
    line = dice.choice(["; ", " && ", " || ", " | "]).join(commands[: dice.randint(1, 2)])
    for _ in range(dice.choice([0, 1, 1, 2])):
        at = dice.randint(0, len(line))
        line = line[:at] + dice.choice(MARKS) + line[at:]
    return line


def is_covered(work, cwd, program, *arguments):
    """By `ALLOW`, or as looking inside. Written apart from the policy, and judging what the program really got."""
    if program in ("cat", "ls", "grep"):
        return all(os.path.realpath(os.path.join(cwd, each)).startswith(str(work)) for each in arguments)
    if program in ("one", "two"):
        pattern = "docs/?" if program == "one" else "docs/*"
        return all(fnmatch.fnmatchcase(each, pattern) and ".." not in each.split("/") for each in arguments)
    return program in ("ok", "run.sh") or (program == "make" and arguments in (("test",), ("all",)))


@posix_only
def test_a_real_shell_runs_only_what_allow_covers(tmp_path, record_property):
    work, programs, log = (tmp_path.resolve() / name for name in ("work", "bin", "log"))
    for folder in (work / "docs", programs, log):
        folder.mkdir(parents=True)
    for name in ("a", "bad", "docs/a", "docs/long", "../secret"):
        (work / name).touch()
    for name in ("link", "$x", "a\xa0"):
        (work / name).symlink_to(tmp_path / "secret")
    for name in PROGRAMS:  # They only write down how they were called, and PATH has no others.
        (programs / name).write_text(STAND_IN)
        (programs / name).chmod(0o755)
    env, files = {"PATH": str(programs), "HOME": str(tmp_path), "LOG": str(log)}, sorted(work.rglob("*"))
    policy, dice, wrong, calls = Policy("edit", work, ALLOW), random.Random(SEED), [], 0
    lines = {some_line(dice) for _ in range(size(600, 10_000))}
    asked = (ToolCall("command", "shell", line) for line in sorted(lines))
    allowed = [call.detail for call in asked if not policy.forbids(call) and policy.permits(call)]
    for shell in filter(None, map(shutil.which, ("sh", "bash"))):
        for line in allowed:
            subprocess.run([shell, "-c", line], cwd=work, env=env, input=b"", capture_output=True, timeout=LONG)
            for record in log.iterdir():
                calls += 1
                if not is_covered(work, *(called := os.fsdecode(record.read_bytes()).split("\0")[:-1])):
                    wrong.append((shell, line, called[1:]))
                record.unlink()
    assert (wrong, sorted(work.rglob("*"))) == ([], files)
    assert calls > len(allowed) > len(lines) / 50
    record_property("shell lines judged", len(lines))
    record_property("allowed lines that real shells ran", len(allowed))


# Time

UNITS = [
    *MARKS,
    *PIECES[:16],
    "a",
    "eval ",
    "sudo ",
    "sh -c ",
    "<<A\n",
    "<<",
    '\\"',
    "-f",
    "/",
    "again in 1",
    "resets ",
]


@pytest.mark.timeout(size(120, 1200))
def test_no_repeated_text_makes_a_reader_take_for_ever(tmp_path, record_property):
    """At these lengths, a reader that takes quadratic time runs into the timeout."""
    dice, policy = random.Random(SEED), Policy("edit", tmp_path, ["*a*a*a*a*a*b *", "ok *"])
    for _ in range(count := size(4, 15)):
        unit = "".join(dice.choices(UNITS, k=dice.randint(1, 3)))
        text = dice.choice(["", "ok ", "git push -", *UNITS]) + unit * (size(40_000, 200_000) // len(unit))
        harm(text)
        policy.permits(ToolCall("command", "shell", text[:19_000]))
        reset_time(text, 0)
        is_limit_notice(text)
        for shape in (SHAPES[0], ANY_LIST):
            with suppress(answers.Rejected):
                answers.extract([text], shape)
    record_property("long repeated texts", count)
