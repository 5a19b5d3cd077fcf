"""Steps, commands, branches and questions through the Python API."""

import dataclasses
import datetime
import enum
import json
import os
import random
import subprocess
import sys
import threading
import time
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import pydantic
import pytest
from support import alive, of_type, posix_only, scripted

import segue
from segue import ask, flow, gate, parallel, phase, sh, spawn, step
from segue.core import questions
from segue.core.code import Code
from segue.core.history import History, Stretches
from segue.core.journal import Journal
from segue.testing import Edit, ScriptedAgent
from segue.workspace import commands

pytestmark = pytest.mark.usefixtures("here")
PYTHON = [sys.executable, "-c"]


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Finding:
    path: Path
    lines: tuple[int, int]
    raw: bytes = b"\xff"


class Review(pydantic.BaseModel):
    when: datetime.datetime
    counts: dict[int, Decimal]
    by_name: str = pydantic.Field(alias="byName")


class Point(NamedTuple):
    x: int
    y: int


def outcome(body, **options):
    return flow(body).run(**options)


def twice(make, annotation=Any):
    """The value live and replayed, and how often it was made."""
    calls = []

    def function():
        calls.append(1)
        return make()

    function.__annotations__["return"] = annotation
    recorded = flow(lambda: step(version=1)(function)())
    return recorded.run(id="r"), recorded.run(id="r"), len(calls)


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        (None, Any),
        ({"a": [1, 2.0, True, None, "汉\ud800"], "big": 10**30}, Any),
        (float("inf"), Any),
        ((1, "a"), tuple[int, str]),
        ({1, 2}, set[int]),
        (b"\x00\xff", bytes),
        (Path("a/b"), Path),
        ({1: Colour.RED}, dict[int, Colour]),
        (datetime.datetime(2027, 1, 2, 3, 4, 5, 6, datetime.UTC), datetime.datetime),
        ([Finding(Path("x"), (1, 2))], "list[Finding]"),
        (Review(when="2027-01-02T00:00:00", counts={1: "1.50"}, byName="x"), Review | None),
        (Point(1, 2), Point),
        pytest.param("x" * 10_000_000, str, id="10 MB"),
    ],
    ids=ascii,
)
def test_the_replayed_value_equals_the_live_one(value, annotation):
    live, replayed, calls = twice(lambda: value, annotation)
    assert (live.result, replayed.result, calls) == (value, value, 1)
    assert type(replayed.result) is type(value)


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        ((1, 2), Any),
        ({1: 2}, dict),
        (object(), Any),
        ((1, 2), list[int]),
        (Path("a"), str | Path),
        ([Point(1, 2)], list),
    ],
)
def test_a_value_that_would_change_fails_on_the_first_run(value, annotation):
    run = twice(lambda: value, annotation)[0]
    assert isinstance(run.error, segue.NotRecordable)
    assert "the step `function`" in str(run.error)


def test_an_argument_without_a_value_is_refused():
    run = outcome(lambda: step(lambda lock: 1)(threading.Lock()))
    assert "argument `lock`" in str(run.error)


def invalid_review():
    try:
        Review.model_validate({})
    except pydantic.ValidationError as error:
        return error


@pytest.mark.parametrize(
    "error",
    [
        KeyError("k"),
        FileNotFoundError(2, "No such file", "x.txt"),
        subprocess.CalledProcessError(3, ["a"], b"out"),
        json.JSONDecodeError("bad", "{", 1),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid"),
        ExceptionGroup("two", [ValueError(1), TypeError("t")]),
        ValueError(object()),
        invalid_review(),
        segue.LimitReached("slow down", 12.0),
        ValueError(Finding(Path("x"), (1, 2)), Colour.RED),
    ],
    ids=lambda error: type(error).__name__,
)
def test_a_handled_failure_is_replayed_as_itself(error):
    calls = []

    @step(version=1)
    def fail():
        calls.append(1)
        raise error

    @flow
    def handle():
        try:
            fail()
        except type(error) as caught:
            return caught

    handle.run(id="r")
    replayed = handle.run(id="r").result
    assert (type(replayed), len(calls)) == (type(error), 1)
    assert str(error) in str(replayed)
    assert Colour.RED not in error.args or replayed.args == error.args
    for name in ("filename", "returncode", "output", "pos", "resets_at"):
        assert getattr(replayed, name, None) == getattr(error, name, None)


def test_retries_are_one_step():
    tries, events = [], []

    @step(retries=2)
    def flaky():
        tries.append(1)
        return 1 / (len(tries) - 1)

    assert outcome(lambda: flaky(), on_event=events.append).result == 1
    assert (len(of_type(events, "retry")), len(of_type(events, "step_done"))) == (1, 1)


def test_a_history_counts_each_write_once_however_branches_meet():
    for seed in range(200):
        dice, stretches = random.Random(seed), Stretches()
        live, ended = [(History(stretches), set())], []
        for _ in range(60):
            history, marks = dice.choice(live)
            match dice.choice(["write", "write", "fork", "end", "join", "join"]):
                case "write":
                    marks.add(mark := dice.getrandbits(64))
                    history.add(mark)
                case "fork":
                    live.append((history.fork(), set(marks)))
                case "end" if len(live) > 1:
                    ended.append(live.pop())
                case "join" if ended:
                    other, theirs = dice.choice(ended)
                    history.join(other)
                    marks |= theirs
            assert history.digest == sum(marks) % 2**64


def test_a_late_step_costs_no_more_than_an_early_one():
    write, seconds = step(lambda n: n), []

    @flow
    def long():
        for _ in range(100):
            began = time.thread_time()  # Not the wall's, which counts the disk and other programs.
            for n in range(100):
                write(n)
            seconds.append(time.thread_time() - began)

    assert long.run().status == "completed"
    assert min(seconds[-20:]) < 3 * min(seconds[:20])


def test_a_run_of_100_000_steps_works():
    double = step(readonly=True)(lambda n: 2 * n)

    @flow
    def long():
        return sum(double(n) for n in range(100_000))

    run = long.run(dry_run=True)  # In memory: 100,000 syncs are a matter for the benchmark.
    assert (run.result, len(run.steps)) == (9_999_900_000, 100_000)


class TestRuns:
    def test_a_run_tells_its_steps_and_resumes_with_its_arguments(self):
        @flow
        def greet(path: Path, times: int = 1):
            return step(lambda path: path.name)(path) * times

        first, second = greet.run(Path("a"), times=2, id="r"), greet.run(id="r")
        assert (first.result, second.result, second.status) == ("aa", "aa", "completed")
        assert [(each.id, each.reused) for each in first.steps + second.steps] == [
            (first.steps[0].id, False),
            (first.steps[0].id, True),
        ]

    def test_calling_a_flow_returns_or_raises(self):
        assert flow(lambda x: x + 1)(1) == 2
        with pytest.raises(ZeroDivisionError):
            flow(lambda: 1 / 0)()
        with pytest.raises(segue.RunUnfinished, match="is waiting"):
            flow(lambda: ask("?"))()

    def test_events_are_paired_and_nested(self):
        @flow
        def inner(n):
            return sh([*PYTHON, "pass"]).code + n

        @flow
        def outer():
            with phase("both", planned=1):
                return parallel(inner, [1, 2])

        events = []
        run = outer.run(on_event=events.append)
        assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
        assert (events[-1]["type"], events[-1]["result"], events[-1]["run_id"]) == ("run_done", [1, 2], run.id)
        started = {
            event["span_id"]: event for event in events if "name" in event and event["type"].endswith("_started")
        }
        done = {event["span_id"]: event for event in events if event["type"].endswith("_done")}
        assert started.keys() == done.keys()
        assert all(event["status"] == "completed" and "elapsed_ms" in event for event in done.values())
        span, kinds = of_type(events, "command_started")[0], []
        while span := started.get(span["parent_id"]):
            kinds.append(span["type"].removesuffix("_started"))
        assert kinds == ["flow", "branch", "parallel", "phase", "run"]
        assert of_type(events, "parallel_done", ok=2, failed=0)

    def test_a_broken_listener_does_not_end_the_run(self):
        with pytest.warns(UserWarning, match="listener failed"):
            assert outcome(lambda: 1, on_event=lambda event: 1 / 0).result == 1

    def test_an_id_belongs_to_one_flow(self):
        outcome(lambda: 1, id="r")
        with pytest.raises(segue.UsageError, match="Choose another id"):
            flow(invalid_review).run(id="r")

    def test_importing_segue_loads_nothing_else(self):
        code = "import sys, segue; print([m for m in sys.modules if m.startswith(('segue.', 'sqlite3', 'asyncio'))])"
        assert subprocess.check_output([*PYTHON, code], text=True).strip() == "[]"

    def test_both_styles_have_every_name_and_the_type_checker_sees_them(self):
        declared = Path(segue.__file__).read_text()
        for name in segue.__all__:
            assert f"import {name} as {name}\n" in declared
            assert getattr(__import__("segue.aio").aio, name)


class TestBranches:
    def test_the_limit_is_kept_and_reached(self):
        together, running, most = threading.Barrier(3, timeout=30), set(), []

        def job(n):
            running.add(n)
            together.wait()
            most.append(len(running))
            together.wait()
            running.remove(n)
            return n

        assert outcome(lambda: parallel(job, range(9), limit=3)).result == list(range(9))
        assert max(most) == 3

    def test_raise_lets_the_others_finish_and_names_every_failure(self):
        done = []
        error = outcome(lambda: parallel(lambda n: done.append(1 // (n % 2)), range(4), limit=1)).error
        assert [failure.item for failure in error.failures] == [0, 2]
        assert (len(done), str(error).count("ZeroDivisionError")) == (2, 2)

    def test_cancel_ends_a_running_command(self):
        events = []

        def job(n):
            sh([*PYTHON, "import time; time.sleep(100)"]) if n else segue.sleep(0.5) or 1 / 0

        run = outcome(lambda: parallel(job, range(3), errors="cancel", limit=2), on_event=events.append)
        assert [failure.item for failure in run.error.failures] == [0]
        assert not any(alive(event["pid"]) for event in of_type(events, "process_started"))

    def test_waiting_is_never_collected_or_swallowed(self):
        def job(n):
            try:
                return n or ask("?")
            except BaseException:
                return "swallowed"

        run = outcome(lambda: parallel(job, [0, 1], errors="collect"))
        assert (run.status, run.result, len(run.questions)) == ("waiting", None, 1)

    def test_a_failure_that_nobody_joined_fails_the_run(self):
        assert isinstance(outcome(lambda: bool(spawn(lambda: 1 / 0))).error, ZeroDivisionError)

    def test_a_branch_does_not_start_after_a_failed_one(self):
        ran = []
        run = outcome(lambda: spawn(ran.append, 1, after=[spawn(lambda: 1 / 0)]).result())
        assert (run.status, ran) == ("failed", [])

    def test_a_branch_that_waits_for_itself_is_an_error(self):
        def body():
            handles, ready = [], threading.Event()
            handles.append(spawn(lambda: ready.wait() and handles[0].result()))
            ready.set()

        assert "wait for each other" in str(outcome(body).error)

    def test_an_empty_list_and_items_without_a_value_work(self):
        run = outcome(
            lambda: [parallel(len, []), parallel(lambda lock: lock.locked(), [threading.Lock(), threading.Lock()])]
        )
        assert run.result == [[], [False, False]]


class TestCommands:
    def test_a_list_is_not_read_by_a_shell(self):
        result = outcome(
            lambda: sh([*PYTHON, "import sys; print(sys.argv[1], sys.stdin.read())", "$HOME; rm x"])
        ).result
        assert (result.stdout.strip(), result.ok, bool(result)) == ("$HOME; rm x", True, True)

    def test_a_failure_raises_with_its_output_live_and_replayed(self):
        def body():
            try:
                sh([*PYTHON, "import sys; sys.exit('boom')"])
            except segue.CommandFailed as error:
                return [error.result.code, error.result.stderr.strip(), "boom" in str(error)]

        assert outcome(body, id="r").result == outcome(body, id="r").result == [1, "boom", True]

    def test_cwd_and_env(self, here):
        (here / "sub").mkdir()
        code = "import os; print(os.path.basename(os.getcwd()), os.environ['X'])"
        assert outcome(lambda: sh([*PYTHON, code], cwd="sub", env={"X": "1"})).result.stdout.split() == ["sub", "1"]

    @posix_only
    def test_a_timeout_ends_the_grandchild_too(self, here):
        run = outcome(lambda: sh("(sleep 60 & echo $! > pid; wait) & wait", timeout=1))
        assert isinstance(run.error, segue.TimedOut)
        assert not alive(int((here / "pid").read_text()))

    def test_endless_output_is_refused(self, monkeypatch):
        monkeypatch.setattr(commands, "MAX_OUTPUT_BYTES", 1_000_000)
        assert "printed over 1 MB" in str(outcome(lambda: sh([*PYTHON, "while True: print('y' * 999)"])).error)

    def test_a_missing_program_is_named(self):
        assert "no-such-program" in str(outcome(lambda: sh(["no-such-program"], check=False)).error)


class TestGates:
    CHECK = (*PYTHON, "import os, sys; sys.exit(0 if os.path.exists('fixed') else 'still broken')")

    def test_only_the_check_decides(self):
        liar = ScriptedAgent(lambda prompt: "All tests pass. DONE.")
        run = outcome(lambda: gate(self.CHECK, fix=segue.agent(), attempts=2), agent=liar)
        assert isinstance(run.error, segue.GateFailed)
        assert ["still broken\n</output>" in prompt for prompt in liar.prompts] == [True, True]

    def test_it_stops_fixing_once_green(self):
        fixer = ScriptedAgent(["Looking.", Edit({"fixed": ""})])
        assert outcome(lambda: gate(self.CHECK, fix=segue.agent()), agent=fixer).result.ok
        assert len(fixer.prompts) == 2


class TestQuestions:
    @pytest.mark.parametrize(
        ("wanted", "bad", "typed", "value"),
        [
            (str, " ", " 42 ", "42"),
            (bool, "maybe", "Y", True),
            (int, "many", "7", 7),
            (["keep", "drop"], "3", "2", "drop"),
            ([5, 1], "2", "1", 1),
            (Colour, "blue", "RED", Colour.RED),
            (Point, "[1]", "[1, 2]", Point(1, 2)),
        ],
    )
    def test_an_answer_is_checked_and_typed(self, wanted, bad, typed, value):
        asking = flow(lambda: ask("?", wanted))
        assert asking.run(id="r").status == "waiting"
        with Journal.here() as journal:
            with pytest.raises(segue.UsageError):
                questions.answer(journal, journal.run("r"), None, bad)
            questions.answer(journal, journal.run("r"), None, typed)
        assert asking.run(id="r").result == asking.run(id="r").result == value

    def test_an_answer_that_the_type_refuses_is_asked_for_again(self):
        asking = flow(lambda: ask("When?", datetime.date))
        for typed in ("soon", "2027-01-02"):
            assert asking.run(id="r").status == "waiting"
            with Journal.here() as journal:
                questions.answer(journal, journal.run("r"), None, typed)
        assert asking.run(id="r").result == datetime.date(2027, 1, 2)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: parallel(len, "abc"), "Pass a list"),
        (lambda: parallel(len, [], limit=0), "`limit`"),
        (lambda: parallel(len, [], errors="ignore"), "collect"),
        (lambda: parallel([1], len), "function first"),
        (lambda: parallel(len, iter(int, 1)), "up to 1,000,000"),
        (lambda: spawn(len, after=[1]), "what `spawn` returned"),
        (lambda: sh(["sleep", 1]), "list of strings"),
        (lambda: sh([]), "empty"),
        (lambda: sh("x", env={"A": 1}), "must be a string"),
        (lambda: sh("x", timeout=-1), "seconds"),
        (lambda: sh("x", once="k", readonly=True), "cannot be"),
        (lambda: ask("?", ["a"], default="b"), "not a possible answer"),
        (lambda: ask("?", []), "at least one"),
        (lambda: segue.sleep("5"), "seconds"),
        (lambda: segue.log("x", level="loud"), "`level`"),
        (lambda: segue.agent("clod"), "claude, codex"),
        (lambda: segue.agent(command="docker run claude"), "never a shell string"),
        (lambda: segue.agent(access="write"), "`access`"),
        (lambda: segue.agent(allow="pytest *"), "is a list"),
        (lambda: segue.agent(access="read", allow=["rm *"]), "Drop one"),
        (lambda: segue.agent("mock")(" "), "A prompt is"),
        (lambda: segue.agent("mock").choose("?", "ab"), "list of options"),
        (lambda: segue.agent("mock").data("?", {"type": "thing"}), "not a valid JSON Schema"),
        (lambda: segue.agent("mock").data("?", {"$ref": "other.json"}), "not in the schema"),
        (lambda: segue.agent("mock").data("?", threading.Thread), "cannot describe"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(mistake, advice):
    error = outcome(mistake).error
    assert isinstance(error, segue.UsageError)
    assert advice in str(error)


def test_a_container_that_comes_to_hold_other_code_changes_the_steps_code():
    table = {"f": lambda: 1}
    code = Code(lambda: table["f"]())
    first = code.read()
    assert code.read() is first
    table["f"] = lambda: 2
    assert code.read()[0] != first[0]


def test_a_secret_that_is_a_word_of_the_placeholder_spoils_no_other(here, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "secret")
    monkeypatch.setenv("MY_API_KEY", key := "k" * 20)

    @step
    def read() -> str:
        return os.environ["MY_API_KEY"]

    assert [scripted(read, id="r").result for _ in range(2)] == [key, key]
