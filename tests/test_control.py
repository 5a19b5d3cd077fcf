"""Budgets, limits, fallback, scope, holds, focus and tools: what is written once, above every driver."""

import asyncio
import contextlib
import json
import math
import sys
import threading
import time
import types
from pathlib import Path

import pytest
from support import of_type, posix_only

import segue
from segue import Usage, agent, aio, ask, budget, flow, parallel, worktree
from segue.agents import cooldowns, registry
from segue.agents.config import Price
from segue.agents.driver import ToolCall
from segue.agents.drivers.mock import StandIn
from segue.agents.prices import Prices
from segue.core import questions
from segue.core.branch import active
from segue.core.journal import Journal
from segue.testing import Edit, ScriptedAgent

pytestmark = pytest.mark.usefixtures("here")
TEST = ToolCall("command", "Bash", "pytest", confined=True)


class Worker(StandIn):
    """An agent whose every turn is `work(turn)`. `request` is one model request with a tool call."""

    def __init__(self, work, usd=0.01):
        self.work, self.usd, self.requests, self.prompts, self.advice = work, usd, 0, [], []

    def respond(self, turn):
        self.prompts.append(turn.request.prompt)
        total = [Usage()]

        def request(call=TEST, result="", act=lambda: None):
            self.requests += 1
            total[0] += Usage(100, usd=self.usd)
            turn.observer.spent(total[0], "no-such-model")
            if not call:
                return None
            turn.observer.tool_started("id", call)
            refusal = turn.observer.approve(call)
            refusal or act()
            turn.observer.tool_ended("id", result)
            self.advice += filter(None, [turn.observer.advice()])
            return refusal

        turn.make, turn.edit = (
            request,
            lambda name: request(
                ToolCall("edit", "Write", name, (turn.settings.cwd / name,)), act=(turn.settings.cwd / name).touch
            ),
        )
        return str(self.work(turn))


def busy(requests):
    return Worker(lambda turn: [turn.make() for _ in range(requests - 1)] + [turn.make(None)])


def run(body, driver, *args, **options):
    events = []
    outcome = flow(body).run(*args, agent=driver, on_event=events.append, **options)
    outcome.events = events
    return outcome


class TestBudgets:
    def test_eight_agents_do_not_each_spend_the_limit(self):
        worker = busy(100)
        outcome = run(lambda: parallel(lambda n: agent()("Work"), range(8), errors="collect"), worker, max_tokens=1000)
        assert (outcome.status, outcome.events[-1]["limit"]) == ("stopped", "--max-tokens")
        assert 1000 <= outcome.usage.tokens == 100 * worker.requests <= 1000 + 8 * 100
        assert [event["mark"] for event in of_type(outcome.events, "budget", measure="tokens")] == [70, 85, 95, 100]

    def test_a_turn_starts_only_if_there_is_room_beside_those_running(self):
        running, most = [], []

        def work(turn):
            running.append(1)
            turn.make(None)
            time.sleep(0.05)
            most.append(len(running))
            running.pop()

        outcome = run(lambda: parallel(lambda n: agent()("Work"), range(8)), Worker(work), max_tokens=300)
        assert (outcome.usage.tokens, max(most) <= 3) == (300, True)

    def test_the_answer_that_crosses_the_limit_is_kept_and_a_higher_limit_continues(self):
        def body():
            return [agent()(name) for name in "ab"]

        worker = busy(3)
        assert run(body, worker, id="r", max_usd=0.025).events[-1]["ran"] == 1
        assert (run(body, worker, id="r").status, worker.requests) == ("stopped", 3)
        assert run(body, worker, id="r", max_usd=0.045).status == "stopped"
        assert run(body, worker, id="r", max_usd=1).status == "completed"
        assert [(prompt[-1], "interrupted" in prompt) for prompt in worker.prompts] == [
            ("a", False),
            ("b", False),
            ("b", True),
        ]

    def test_the_agent_is_told_once_to_wrap_up(self):
        run(lambda: agent()("Work"), worker := busy(20), max_tokens=2000)
        assert ["nearly spent" in text for text in worker.advice] == [True]

    def test_a_blocks_limit_can_be_caught_and_is_replayed(self):
        def body():
            with budget(usd=100):
                try:
                    with budget(tokens=250):
                        parallel(lambda n: agent()("Work"), range(2))
                except segue.BudgetExceeded:
                    return agent()("Sum up")

        worker = Worker(
            lambda turn: turn.make(None) if "Sum" in turn.request.prompt else [turn.make() for _ in range(99)]
        )
        assert run(body, worker, id="r").status == "completed"
        assert run(body, worker, id="r").events[-1]["ran"] == 0

    def test_uncaught_it_stops_the_run_and_counts_earlier_attempts(self):
        def body(limit):
            with budget(tokens=limit):
                return agent()("Work")

        worker = busy(5)
        assert [run(body, worker, limit, id="r").status for limit in (300, 300, 500)] == ["stopped"] * 3
        assert worker.requests == 5
        assert run(body, worker, 2000, id="r").status == "completed"

    def test_turns_are_capped_by_default(self, monkeypatch):
        monkeypatch.setattr("segue.core.attempt.DEFAULT_TURNS", 3)

        def body():
            return [agent()("Again") for _ in range(5)]

        assert run(body, script := ScriptedAgent(str.upper), id="r").events[-1]["limit"] == "--max-turns"
        assert (run(body, script, id="r", max_turns=5).status, len(script.prompts)) == ("completed", 5)

    @pytest.mark.parametrize(
        "work", [lambda: agent()("Wait"), lambda: segue.sh([sys.executable, "-c", "import time; time.sleep(100)"])]
    )
    def test_seconds_end_turns_and_commands(self, work):
        def body():
            try:
                with budget(seconds=0.3):
                    work()
            except segue.BudgetExceeded as error:
                return str(error)

        assert "seconds" in run(body, Worker(lambda turn: turn.pause(100))).result
        assert run(work, Worker(lambda turn: turn.pause(100)), max_seconds=0.3).events[-1]["limit"] == "--max-seconds"

    def test_a_wait_for_a_person_is_not_counted(self):
        def body():
            active.get().attempt.attended = True
            return ask("?", default="nobody", timeout=3)

        assert run(body, None, max_seconds=2).result == "nobody"

    def test_weights_share_the_budget_and_leftovers_go_to_the_others(self):
        spent, first_done = {}, threading.Event()

        def work(turn):
            name = turn.request.prompt
            for spent[name] in range(1, 2 if name == "frugal" else 100):  # noqa: B020
                turn.make()
                name == "frugal" or first_done.wait(30)

        def job(name):
            try:
                return agent()(name)
            finally:
                first_done.set()

        def body():
            with budget(tokens=4100):
                return parallel(
                    job,
                    ["frugal", "small", "large"],
                    weight={"frugal": 4, "small": 1, "large": 3}.get,
                    limit=1,
                    errors="collect",
                )

        assert run(body, Worker(work)).status == "partial"
        assert spent == {"frugal": 1, "small": 10, "large": 30}

    def test_dollars_on_an_unpriced_model_are_refused_before_anything_is_spent(self, here):
        worker = Worker(lambda turn: turn.make(None), usd=None)
        worker.states_cost = False

        def body():
            return agent(model="no-such-model")("Work")

        assert "price of no-such-model is unknown" in str(run(body, worker, max_usd=1).error)
        assert worker.requests == 0
        assert run(body, worker, id="r", max_usd=1).status == "failed"
        assert run(body, worker, id="r", max_usd=math.inf, max_tokens=500).status == "completed"
        (here / "segue.toml").write_text('[prices."no-such-model"]\ninput = 2.0\noutput = 4.0\n')
        assert run(body, worker, max_usd=1).usage.usd == 0.0002

    def test_an_agent_that_reports_nothing_cannot_be_limited(self):
        script = ScriptedAgent(str.upper)
        script.states_cost = False
        assert "reports no usage" in str(run(lambda: agent()("Hi"), script, max_tokens=10).error)

    @pytest.mark.parametrize("errors", ["raise", "collect"])
    def test_a_share_of_the_runs_limit_stops_it_and_a_higher_limit_continues(self, errors):
        def body():
            with contextlib.suppress(segue.BudgetExceeded), budget(usd=2):
                return len(parallel(lambda part: agent()(part), ["a", "b"], weight=lambda part: 1, errors=errors))

        stopped = run(body, busy(10), id="r", max_usd=0.1)
        assert (stopped.status, stopped.events[-1]["limit"]) == ("stopped", "--max-usd")
        assert run(body, busy(10), id="r", max_usd=1).result == 2

    @pytest.mark.parametrize("work", [lambda turn: [turn.make() for _ in range(20)], lambda turn: "Said nothing"])
    def test_once_a_cost_proves_unknown_nothing_more_is_spent(self, work):
        worker = Worker(work, usd=None)
        worker.states_cost = False
        outcome = run(lambda: parallel(lambda n: agent()("Work"), range(30)), worker, max_usd=1)
        assert (outcome.status, len(worker.prompts), worker.requests <= 1) == ("failed", 1, True)

    def test_seconds_count_while_one_branch_works_and_another_waits(self):
        def body():
            active.get().attempt.attended = True
            segue.spawn(lambda: ask("?"))
            agent()("Work")

        assert run(body, Worker(lambda turn: turn.pause(100)), max_seconds=0.3).events[-1]["limit"] == "--max-seconds"

    def test_one_providers_price_is_not_anothers(self):
        prices = Prices({"ollama:deepseek-chat": Price(0, 0), "llama3:8b": Price(0, 0)})
        assert prices.of(Usage(10**6, usd=None), Usage(), "deepseek:deepseek-chat").usd > 0
        assert (prices.knows("ollama:llama3:8b"), prices.knows("qwen3:8b")) == (True, False)


class TestLimits:
    @pytest.fixture
    def agents(self, monkeypatch):
        """Stand-ins under real agents' names, so that their limits are waited for."""
        drivers = {}
        monkeypatch.setattr(registry, "driver", drivers.__getitem__)
        monkeypatch.setattr(cooldowns, "FIRST_SECONDS", 0.1)
        return drivers

    def test_the_wait_is_not_the_turns_time(self, agents):
        agents["claude"] = script = ScriptedAgent([segue.LimitReached("slow down", time.time() + 4), "done"])
        outcome = run(lambda: agent("claude", timeout=3)("Work"), None)
        assert (outcome.result, "interrupted" in script.prompts[-1], len(outcome.steps)) == ("done", True, 1)
        assert [bool(event["until"]) for event in of_type(outcome.events, "cooldown")] == [True, False]

    def test_a_turn_that_waits_keeps_no_other_agent_waiting(self, agents):
        limited = threading.Event()

        def refuse(turn):
            limited.set()
            raise segue.LimitReached("weekly limit", time.time() + 3600)

        def work(name):
            name == "claude" or limited.wait(30)
            agent(name)("Work")
            raise KeyError("Codex is done")

        agents |= {"claude": Worker(refuse), "codex": busy(1)}
        outcome = run(lambda: parallel(work, ["claude", "codex"], errors="cancel"), None, max_usd=5)
        assert "Codex is done" in str(outcome.error)

    def test_another_model_of_the_same_agent_can_be_the_fallback(self, agents):
        agents["claude"] = ScriptedAgent([segue.LimitReached("limit", time.time() + 3600), "done"])
        outcome = run(lambda: agent("claude", model="big", fallback=[agent("claude", model="small")])("Go").model, None)
        assert outcome.result == "small"

    def test_the_detected_agents_profile_applies_to_its_first_turn(self, agents, here):
        (here / "segue.toml").write_text('[agents.claude]\naccess = "read"\n')
        agents["claude"] = Worker(lambda turn: turn.edit("file"))
        assert (run(lambda: agent()("Work"), None).result, (here / "file").exists()) == (
            "This turn may only read.",
            False,
        )

    def test_with_no_stated_reset_it_doubles_from_30_seconds_to_8_minutes(self, monkeypatch):
        now = [time.time()]
        monkeypatch.setattr(cooldowns, "time", types.SimpleNamespace(time=lambda: now[0]))
        for seconds in (30, 60, 120, 240, 480, 480):
            first, second = (cooldowns.begin("account", "claude", "limit", None) for _ in range(2))
            assert (0.84 * seconds <= first.until - now[0] <= 1.01 * seconds, second) == (True, first)
            now[0] = first.until + 1

    def test_a_stated_reset_is_shared_by_other_runs_and_survives_resume(self, agents):
        resets = time.time() + 3600
        agents["claude"] = script = ScriptedAgent([segue.LimitReached("weekly limit", resets), "never"])

        def stop_when_waiting():
            attempt = active.get().attempt
            attempt.log.listen(
                lambda event: (
                    event["type"] == "cooldown" and threading.Thread(target=attempt.stop, args=["test"]).start()
                )
            )
            agent("claude")("Work")

        assert [run(stop_when_waiting, None, id=id).status for id in ("a", "a", "b")] == ["stopped"] * 3
        [cooldown] = cooldowns.active()
        assert (len(script.prompts), cooldown.reason, resets <= cooldown.until <= resets + 1) == (
            1,
            "weekly limit",
            True,
        )

    @pytest.mark.parametrize(
        "trouble", [segue.LimitReached("limit", time.time() + 3600), segue.NotLoggedIn("no"), segue.AgentError("500")]
    )
    def test_a_fallback_takes_the_conversation_over_with_its_transcript(self, agents, trouble):
        agents |= {"claude": ScriptedAgent(["noted", trouble]), "codex": ScriptedAgent(["took over", "still here"])}

        def body():
            dev = agent("claude", fallback=[agent("codex", model="other")])
            return [dev("The word is kumquat"), dev("Go on"), dev("More").model]

        outcome = run(body, None)
        assert outcome.result == ["noted", "took over", "other"]
        assert [all(word in prompt for word in ("kumquat", "noted")) for prompt in agents["codex"].prompts] == [
            True,
            False,
        ]
        assert [(event["from"], event["to"]) for event in of_type(outcome.events, "fallback")] == [("claude", "codex")]

    def test_a_fan_out_that_loses_agents_to_a_limit_is_never_complete(self, agents, monkeypatch):
        monkeypatch.setattr(cooldowns, "MOST_STRIKES", 1)
        agents["claude"] = ScriptedAgent({"0": "fine", "1": segue.LimitReached("no credit")})
        assert (
            run(lambda: parallel(lambda n: agent("claude")(f"{n}"), [0, 1], errors="collect"), None).status == "partial"
        )

    def test_an_agents_cap_holds_across_nested_parallel(self):
        running, most = [], []

        def work(turn):
            running.append(1)
            time.sleep(0.02)
            most.append(len(running))
            running.pop()

        run(
            lambda: parallel(lambda _: parallel(lambda n: agent(concurrency=2)("Work"), range(4)), range(3)),
            Worker(work),
        )
        assert (len(most), max(most) <= 2) == (12, True)


class TestBounds:
    @pytest.fixture
    def repo(self, project):
        return project.repository({"src/a": "", "docs/b": ""})

    def test_an_edit_outside_the_scope_is_refused(self, repo):
        outcome = run(
            lambda: agent(scope=["src/**"])("Work"), Worker(lambda turn: [turn.edit("src/new"), turn.edit("docs/new")])
        )
        assert ("outside this task's scope" in outcome.result, repo.read("src/new"), repo.read("docs/new")) == (
            True,
            "",
            None,
        )

    def test_a_shells_edit_is_found_in_the_diff(self, repo):
        def work(turn):
            path = turn.settings.cwd / "docs" / "sneaked"
            path.unlink() if "Put each back" in turn.request.prompt else path.touch()
            return "Done"

        def inside():
            with worktree():
                return agent(scope=["src/**"])("Work")

        assert "docs/sneaked" in of_type(run(inside, Worker(work)).events, "correction")[0]["errors"][0]
        error = run(lambda: agent(scope=["src/**"])("Work"), worker := Worker(work)).error
        assert (type(error), len(worker.prompts)) == (segue.OutOfScope, 1)

    def test_neighbours_are_not_blamed_for_each_others_edits(self, repo):
        meet = threading.Barrier(2, timeout=30).wait
        worker = Worker(lambda turn: [meet(), turn.edit(f"{turn.request.prompt}/new"), meet()])
        assert (
            run(lambda: parallel(lambda name: agent(scope=[f"{name}/**"])(name), ["src", "docs"]), worker).status
            == "completed"
        )

    def test_outside_git_scope_is_refused(self):
        assert "needs a git checkout" in str(run(lambda: agent(scope=["a"])("Work"), ScriptedAgent([])).error)

    def test_the_first_to_edit_a_file_holds_it_until_its_turn_ends(self):
        meet = threading.Barrier(2, timeout=30).wait

        def work(turn):
            if turn.request.prompt == "later":
                return turn.edit("shared")
            return (
                [turn.edit("shared"), meet(), meet()][0]
                if turn.request.prompt == "first"
                else [meet(), turn.edit("shared"), meet()][1]
            )

        first, second, later = run(
            lambda: [*parallel(lambda name: agent()(name), ["first", "second"]), agent()("later")], Worker(work)
        ).result
        assert (first, later, 'just now, for "first"' in second) == ("None", "None", True)

    def test_max_tool_calls_caps_a_turn(self):
        assert run(lambda: agent(max_tool_calls=3)("Work"), busy(4)).status == "completed"
        assert isinstance(run(lambda: agent(max_tool_calls=3)("Work"), busy(5)).error, segue.TooManyToolCalls)

    @pytest.mark.parametrize(("choice", "asked", "refusals"), [("once", 2, 0), ("for this run", 1, 0), ("no", 2, 2)])
    def test_a_person_approves_once_or_for_the_run(self, choice, asked, refusals):
        def body():
            attempt = active.get().attempt
            attempt.attended = True
            attempt.log.listen(
                lambda event: (
                    event["type"] == "question" and questions.answer(attempt.journal, attempt.run, None, choice)
                )
            )
            return [agent()("Work") for _ in range(2)]

        events = run(body, Worker(lambda turn: turn.make(ToolCall("command", "Bash", "make deploy")))).events
        assert (len(of_type(events, "question")), len(of_type(events, "agent_progress", kind="denied"))) == (
            asked,
            refusals,
        )

    def test_an_approval_for_the_run_settles_equal_questions_that_are_open(self):
        def body():
            attempt, asked = active.get().attempt, []
            attempt.attended = True

            def answer_the_second(event):
                if event["type"] == "question":
                    asked.append(event["question_id"])
                    len(asked) == 2 and questions.answer(attempt.journal, attempt.run, asked[1], "for this run")

            attempt.log.listen(answer_the_second)
            return parallel(lambda n: agent()("Work"), range(2))

        worker = Worker(lambda turn: turn.make(ToolCall("command", "Bash", "make deploy")) or "allowed")
        assert run(body, worker).result == ["allowed"] * 2


class TestFocus:
    @pytest.fixture(autouse=True)
    def repo(self, project):
        project.repository({"segue.toml": "[focus]\nidle_tokens = 1000\n"})

    def focused(self, work, **options):
        worker = Worker(lambda turn: [work(turn, n) for n in range(30)] and "All done!")
        return run(lambda: agent(focus=True, **options)("Work"), worker), worker

    @pytest.mark.parametrize(
        ("signal", "work", "requests"),
        [
            ("repeat", lambda turn, n: turn.make(result="1 failed"), 7),
            ("idle", lambda turn, n: turn.make(result=f"{n}"), 21),
            ("scope", lambda turn, n: turn.edit(f"outside{n}"), 7),
        ],
    )
    def test_it_is_nudged_and_then_ended(self, signal, work, requests):
        outcome, worker = self.focused(work, scope=["src/**"])
        acted = [(event["signal"], event["action"]) for event in of_type(outcome.events, "focus") if event["action"]]
        assert (type(outcome.error), len(worker.advice), worker.requests) == (segue.Stuck, 1, requests)
        assert acted == [(signal, "nudge"), (signal, "stop")]

    def test_rerunning_the_tests_after_an_edit_is_not_a_loop(self):
        outcome, worker = self.focused(lambda turn, n: [Path(f"by-shell-{n}").touch(), turn.make(result="1 failed")])
        assert (outcome.result, worker.advice) == ("All done!", [])


class TestTools:
    def test_a_function_is_described_called_and_an_input(self):
        def work(turn):
            [function] = turn.settings.functions
            calls = [turn.observer.call("add", arguments) for arguments in ({"a": 1}, {"a": "x"})]
            return json.dumps([function.description, list(function.parameters["properties"]), calls])

        def body(step):
            def add(a: int, b: int = 2) -> dict[str, int]:
                """Adds."""
                return {"sum": a + b + step}

            return json.loads(agent(tools=[add])("Work"))

        description, parameters, (good, bad) = run(body, Worker(work), 0, id="r").result
        assert (description, parameters, good, bad[1]) == ("Adds.", ["a", "b"], ['{"sum": 3}', False], True)
        assert run(body, Worker(work), 1, id="r").status == "waiting"

    def test_an_async_function_runs_on_the_flows_loop(self):
        @aio.flow
        async def main():
            loop = asyncio.get_running_loop()

            async def same_loop() -> bool:
                return asyncio.get_running_loop() is loop

            async with aio.budget(turns=1):
                return await aio.agent(tools=[same_loop])("Work")

        assert asyncio.run(main.run(agent=Worker(lambda turn: turn.observer.call("same_loop", {})[0]))).result == "true"

    def test_ask_waits_with_no_process_and_the_answer_comes_with_the_continuation(self):
        def work(turn):
            prompt = turn.request.prompt
            return prompt if "answered" in prompt else turn.observer.call("ask_person", {"question": "Which port?"})

        def body():
            return agent(tools=[ask])("Deploy")

        worker = Worker(work)
        assert [run(body, worker, id="r").questions[0]["text"] for _ in range(2)] == ["Which port?"] * 2
        with Journal.here() as journal:
            questions.answer(journal, journal.run("r"), None, "8080")
        assert run(body, worker, id="r").result.endswith("You asked: Which port?\nThe person answered: 8080")
        assert len(worker.prompts) == 2

    @posix_only
    def test_attached_files_are_inputs_as_they_were_at_that_point(self, project):
        project.repository({"spec.md": "v1", "shot.png": b"\x89PNG", "blob.bin": b"\xff"})

        def body():
            agent()("Look", files=["spec.md", "shot.png"])
            agent()("Change it")

        script = ScriptedAgent(["Seen", Edit({"spec.md": "v2"})])
        assert [run(body, script, id="r").status for _ in range(2)] == ["completed"] * 2
        assert (len(script.prompts), "v1" in script.prompts[0]) == (2, True)
        project.put({"shot.png": b"\x89PNG new"})
        assert run(body, script, id="r").plan["changes"][0]["why"] == "its files changed"
        assert isinstance(run(lambda: agent()("Look", files=["blob.bin"]), script).error, segue.Unsupported)
        assert "cannot be attached" in str(run(lambda: agent()("Look", files=["nope.png"]), script).error)


class TestProfiles:
    def test_a_named_profile_is_an_input_and_the_default_is_not(self, here):
        def body():
            return [agent()("Plain").model, agent("careful", retries=0)("Named").model]

        (here / "segue.toml").write_text('agent = "mock"\nmodel = "a"\n[agents.careful]\nagent = "mock"\nmodel = "b"\n')
        assert run(body, None, id="r").result == ["a", "b"]
        (here / "segue.toml").write_text('agent = "mock"\nmodel = "x"\n[agents.careful]\nagent = "mock"\nmodel = "y"\n')
        assert run(body, None, id="r", yes=True).result == ["a", "y"]

    def test_a_configured_limit_applies_until_a_flag_replaces_it(self, here):
        (here / "segue.toml").write_text("max_turns = 1\n")

        def body():
            return [agent("mock")(name) for name in "ab"]

        assert [run(body, None, id="r", **flags).status for flags in ({}, {"max_turns": 2})] == ["stopped", "completed"]
