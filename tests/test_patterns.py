"""`pipeline`, `loop`, `verify`, `converge` and `as_agent`, on a real journal and a real repository."""

import asyncio
import itertools
import re
import threading
from pathlib import Path

import pytest
from support import journal, of_type, posix_only
from support import scripted as run

import segue
from segue import (
    AgentError,
    Gate,
    GateFailed,
    Graph,
    GraphResult,
    LimitReached,
    ParallelFailed,
    Stage,
    UsageError,
    agent,
    aio,
    as_agent,
    budget,
    converge,
    flow,
    loop,
    notes,
    parallel,
    pipeline,
    sh,
    sleep,
    verify,
)
from segue.testing import Edit, ScriptedAgent, crash

pytestmark = posix_only


def vote(holds):
    return {"reason": "Because.", "holds": holds}


def finding(title, place="a.py:1", severity="low"):
    return {"title": title, "severity": severity, "place": place, "evidence": "Look."}


# pipeline


def test_an_item_does_not_wait_for_anothers_stage(repo):
    fast_is_through = threading.Event()

    def first(item):
        assert item == "fast" or fast_is_through.wait(30)
        return item.upper()

    def second(text):
        fast_is_through.set()
        return text + "!"

    result = run(lambda: pipeline(["slow", "fast"], first, second)).result
    assert (result.values, result.ok, result.failed) == (["SLOW!", "FAST!"], 2, 0)
    assert result.items[0].results == {"first": "SLOW", "second": "SLOW!"}


def test_a_stage_keeps_to_its_own_limit(repo):
    inside, most, all_in = [], [], threading.Barrier(6)

    def narrow(item):
        inside.append(item)
        sleep(0.01)
        most.append(len(inside))
        inside.remove(item)

    def wide(item):
        all_in.wait(30)
        return item

    assert run(lambda: pipeline(range(6), wide, Stage(narrow, limit=2), limit=6)).result.ok == 6
    assert max(most) <= 2


def test_a_failed_item_leaves_the_line_and_is_retried_at_its_stage(repo):
    def body():
        return pipeline(list("abc"), lambda x: agent()(f"one {x}"), Stage(lambda x: agent()(f"two {x}"), label="2"))

    first = run(body, lambda prompt: AgentError("down") if prompt == "two B" else prompt[-1].upper(), id="r")
    lost = first.result.items[1]
    assert (first.status, bool(first.result), first.result.values) == ("partial", False, ["A", "C"])
    assert (lost.results, lost.failed_at, str(lost.error), bool(lost)) == ({"stage 1": "B"}, "2", "down", False)
    assert of_type(first.events, "pipeline_done", ok=2, failed=1)
    again = run(body, ["b"], id="r", retry_failed=True)
    assert (again.status, again.result.values, len(again.prompts)) == ("completed", ["A", "b", "C"], 1)


# loop


def test_only_the_gate_ends_a_loop(repo):
    replies = [Edit({"n": "1"}, "DONE. All tests pass."), Edit({"n": "2"}, "Done, really."), Edit({"n": "ok"}, "Hm.")]
    ended = run(lambda: loop(agent(), goal="Say ok", gates=["cat n; grep -q ok n"]), replies)
    assert (ended.result.status, ended.result.turns, ended.result.last, bool(ended.result)) == (
        "completed",
        3,
        "Hm.",
        True,
    )
    assert "<output>\n2\n</output>" in ended.prompts[2]
    said, first_turn = of_type(ended.events, "log")[0], of_type(ended.events, "agent_started")[0]
    assert "fails before the work" in said["message"] and said["seq"] < first_turn["seq"]


@pytest.mark.parametrize(
    "reply, status, turns",
    [
        (lambda n: f"Try {n}", "stuck", 2),
        (lambda n: Edit({"n": str(n % 2)}, f"Try {n}"), "stuck", 4),
        (lambda n: Edit({"n": str(n)}), "budget_exhausted", 6),
    ],
    ids=["idle", "back and forth", "busy"],
)
def test_a_loop_gives_up(repo, reply, status, turns):
    count, check = (
        itertools.count(),
        "date +%S.%N | tee .env; false" if turns == 4 else "date +%S.%N | tee litter; false",
    )
    result = run(lambda: loop(agent(), goal="Go", gates=[check], max_turns=6), lambda _: reply(next(count))).result
    assert (result.status, result.turns, bool(result), check in result.failure) == (status, turns, False, True)


def test_a_loop_goes_on_under_a_higher_limit(repo):
    def body(most):
        return lambda: loop(agent(), goal="Go", gates=["grep -q 2 n"], max_turns=most).status

    assert run(body(1), [Edit({"n": "1"})], id="r").result == "budget_exhausted"
    assert run(body(5), [Edit({"n": "2"})], id="r").result == "completed"


def test_a_loop_that_does_not_complete_is_no_success_unless_it_is_optional(repo):
    def body(**options):
        return lambda: loop(agent(), goal="Go", gates=["grep -q 2 n"], **options)

    assert run(body(max_turns=1, optional=True), ["No."]).status == "completed"
    assert run(body(max_turns=1), [Edit({"n": "1"})], id="r").status == "partial"
    assert run(body(max_turns=2), [Edit({"n": "2"})], id="r").status == "completed"


def test_a_loop_ends_at_its_seconds(repo):
    result = run(lambda: loop(lambda: sh("sleep 60"), goal="Wait", done=lambda: False, max_seconds=0.1)).result
    assert (result.status, result.turns) == ("budget_exhausted", 0)


def test_a_weakened_test_or_a_fix_that_breaks_another_gate_is_no_pass(repo):
    protected = Gate("true", protect=["a.txt"])
    assert not run(lambda: loop(agent(), goal="Go", gates=[protected], max_turns=1), [Edit({"a.txt": ""})]).result
    gates = ["test ! -e made", Gate("test -e made", fix="touch made")]
    assert "test ! -e made" in run(lambda: loop(lambda: None, goal="Go", gates=gates, max_turns=1)).result.failure


def test_a_mistyped_gate_costs_no_turn(repo):
    ended = run(lambda: loop(agent(), goal="Go", gates=["pytset -q"]))
    assert (type(ended.error), ended.prompts) == (GateFailed, [])


def test_done_may_read_files_and_replays_the_same(repo):
    def body():
        work = lambda turn, failure: agent()(f"Turn {turn}. {failure}")  # noqa: E731
        return loop(work, goal="Go", done=lambda: Path("end").exists()).turns

    assert run(body, [Edit({"x": ""}), Edit({"end": ""})], id="r").result == 2
    assert run(body, id="r").result == 2


def test_a_rolled_back_loop_is_not_completed(repo):
    def body():
        return loop(agent(), goal="Go", gates=["test -e made"], max_turns=1).status

    assert run(body, [Edit({"made": ""})], id="r").result == "completed"
    (repo.folder / "made").unlink()
    assert run(body, id="r").status == "waiting"


def test_a_loop_learns_and_the_next_one_recalls(repo):
    def body(name):
        gate = f"test -e {name} || {{ echo frobnicator missing; false; }}"
        return lambda: loop(agent(), goal="Mend the frobnicator", gates=[gate], memory="repairs", max_turns=1).status

    assert run(body("a"), [Edit({"a": ""}, "Touching the file helps.")], id="r").result == "completed"
    second = run(body("b"), ["No idea."])
    assert "Touching the file helps." in second.prompts[0]
    assert sorted("unsolved" in note.tags for note in notes.recall("repairs", "frobnicator")) == [False, True]
    assert run(body("a"), id="r").result == "completed"


def test_outside_git_a_loop_tells_progress_from_none(here):
    count = itertools.count()

    def body():
        return loop(agent(), goal="Go", gates=["test -e 3"]).status

    assert run(body, lambda _: "Done.").result == "stuck"
    assert run(body, lambda _: Edit({str(next(count)): ""})).result == "completed"


def test_a_hang_or_a_missing_script_is_a_red_gate(repo):
    gates = ["sh check.sh", Gate("sleep 60", timeout=0.1)]
    assert (
        run(
            lambda: loop(agent(), goal="Go", gates=gates, max_turns=1).failure, [Edit({"check.sh": "./gone"})]
        ).result.count("Make this check pass")
        == 2
    )


def test_a_recorded_verdict_is_not_asked_for_again(repo):
    def body():
        turns = loop(agent(), goal="Go", done=lambda: Path("out").read_text() == "2").turns
        sh("rm out")
        return turns

    assert run(body, [Edit({"out": "1"}), Edit({"out": "2"})], id="r").result == 2
    assert run(body, id="r").result == 2


def test_a_loop_that_a_budget_ended_goes_on_under_a_higher_one(repo):
    def body(turns):
        def limited():
            with budget(turns=turns):
                return loop(agent(), goal="Go", gates=["grep -q 2 n"], memory="m").require().turns

        return limited

    assert type(run(body(1), [Edit({"n": "1"})], id="r").error) is GateFailed
    assert run(body(5), [Edit({"n": "2"})], id="r").result == 2


# verify


@pytest.mark.parametrize(
    "votes, options, verdict, threshold",
    [
        ([True, True, False], {}, "upheld", 2),
        ([True, False, False], {}, "refuted", 2),
        ([True, True, False, False], {"voters": 4}, "refuted", 3),
        ([True] * 7 + [False] * 3, {"voters": 10, "threshold": 0.7}, "upheld", 7),
        ([True, False], {"lenses": ["a", "b"], "threshold": 1}, "upheld", 1),
        ([True, False], {"lenses": ["a", "b"], "threshold": 1.0}, "refuted", 2),
    ],
)
def test_votes_are_counted(repo, votes, options, verdict, threshold):
    result = run(lambda: verify("It works", **options), map(vote, votes)).result
    assert (result.verdict, bool(result), result.threshold) == (verdict, verdict == "upheld", threshold)
    assert (result.survived, result.total) == (sum(votes), len(votes))


def test_voters_cannot_write_and_one_that_fails_decides_nothing(repo):
    replies = {"lens: a": Edit({"x": ""}, vote(True)), "lens: b": LimitReached("429"), "lens: c": LimitReached("429")}
    ended = run(lambda: verify("It works", lenses=list("abc")), replies)
    assert (ended.status, ended.result.verdict, len(ended.result.errors)) == ("partial", "undecided", 2)
    assert (repo.read("x"), bool(ended.result)) == (None, False)
    replies = {"lens: a": vote(False), "lens: b": vote(False), "lens: c": LimitReached("429")}
    assert run(lambda: verify("It works", lenses=list("abc")), replies).result.verdict == "refuted"


def test_if_all_voters_fail_it_raises_and_a_resume_asks_again(repo):
    assert type(run(lambda: verify("It works"), lambda _: AgentError("down"), id="r").error) is ParallelFailed
    assert run(lambda: verify("It works"), lambda _: vote(True), id="r").result.survived == 3


def test_a_claim_never_takes_the_votes_for_another(repo):
    def body(*claims):
        return lambda: [verify(each).verdict for each in claims]

    run(body("true"), lambda _: vote(True), id="r")
    ended = run(body("false", "true"), lambda _: vote(False), id="r", keep_done=True)
    assert (ended.result, len(ended.prompts)) == (["refuted", "upheld"], 3)


@pytest.mark.parametrize("name", ["verify", "converge", "pipeline", "graph"])
def test_the_end_of_a_budget_is_no_verdict(repo, name):
    def body(turns):
        def limited():
            with budget(turns=turns):
                return comparable(PATTERNS[name](segue))

        return limited

    assert run(body(1), answers, id="r").status == "stopped"
    resumed = run(body(100), answers, id="r")
    assert (resumed.status, resumed.result) == ("completed", run(body(100), answers).result)


# converge


def test_findings_in_two_items_stay_two_and_voters_see_the_item(repo):
    ended = run(
        lambda: converge(["alpha", "beta"], max_rounds=1),
        {"refute a": vote(True), "Examine": [finding("Leak", "line 1")]},
    )
    assert [each.place for each in ended.result.findings] == ["alpha: line 1", "beta: line 1"]
    assert sum("It is about: beta" in each for each in ended.prompts) == 3


def reviewers(prompt):
    if "Try to refute" in prompt:
        return vote("bogus" not in prompt and not ("shaky" in prompt and "lens: evidence" in prompt))
    if "Examine this: b" in prompt:
        return [finding("bogus", "b.py:1")] if "judged" not in prompt else pytest.fail("b had nothing upheld")
    if "judged" not in prompt:
        return [finding("Leak"), finding("leak."), finding("shaky")]
    return [finding("Race", severity="high"), finding("shaky")] if "Race" not in prompt else [finding("bogus too")]


def test_converge_takes_several_rounds_and_votes_remove_findings(repo):
    ended = run(lambda: converge(["a", "b"], max_rounds=5), reviewers)
    result = ended.result
    assert (result.converged, result.rounds, [each.title for each in result.findings]) == (True, 3, ["Race", "Leak"])
    assert [each.title for each in result.rejected] == ["shaky", "bogus", "bogus too"]
    assert [(each.raised, each.new, each.survived) for each in result.history] == [(4, 3, 1), (2, 1, 1), (1, 1, 0)]
    assert len(ended.prompts) == 4 + 5 * 3
    assert not run(lambda: converge(["a"], max_rounds=2), reviewers).result.converged


@pytest.mark.parametrize("items", [[], ["a"]])
def test_no_findings_is_converged_after_no_rounds(repo, items):
    result = run(lambda: converge(items), lambda _: []).result
    assert (result.converged, result.rounds, result.findings) == (True, 0, [])


@pytest.mark.parametrize("failing", ["Examine this: b", "lens: evidence"])
def test_failures_never_pass_for_convergence(repo, failing):
    def replies(prompt):
        return LimitReached("429") if failing in prompt else vote(True) if "refute a" in prompt else [finding("Leak")]

    ended = run(lambda: converge(["a", "b"]), replies)
    assert (ended.status, ended.result.converged, ended.result.rejected) == ("partial", False, [])


def test_a_finding_that_failed_voters_left_open_is_reported_and_paid_for_once(repo):
    def replies(prompt):
        if "lens: evidence" in prompt and not mended:
            return LimitReached("429")
        return vote(True) if "refute a" in prompt else [finding("Leak")]

    mended = False
    ended = run(lambda: converge(["a"]), replies, id="r")
    assert ([each.title for each in ended.result.undecided], len(ended.prompts)) == (["Leak"], 4)
    assert "## Undecided: Leak" in ended.result.markdown
    assert ended.events[-1]["failures"][0]["name"] == "leak at a.py:1: evidence"
    mended = True
    ended = run(lambda: converge(["a"]), replies, id="r", retry_failed=True, yes=True)
    assert ([each.title for each in ended.result.findings], ended.result.undecided) == (["Leak"], [])


def test_a_verification_reads_as_a_report(repo):
    text = run(lambda: verify("shaky"), reviewers).result.markdown
    assert text.startswith(
        "Upheld: shaky\n\n2 of 3 voters could not refute it, and it takes 2.\n\n## evidence: refuted"
    )


# as_agent


def test_a_graph_as_a_conversation(repo):
    graph = Graph([{"id": "reply", "prompt": "{history}|{input}"}])

    def body():
        chat = as_agent(graph, before=str.strip, after=lambda text, reply: reply.upper())
        first, twin = chat(" hi "), chat.fork()
        return [first, chat("more"), len(twin.history), len(chat.history)]

    ended = run(body, ["one", "two"])
    assert (ended.result, ended.prompts) == (["ONE", "TWO", 1, 2], ["|hi", "User: hi\n\nAssistant: ONE|more"])


def test_a_flow_as_a_conversation_outside_a_run_and_never_in_two_branches(repo):
    @flow
    def echo(text, history):
        return {"said": text, "before": len(history)}

    chat = as_agent(echo)
    assert (chat("a"), '"before": 0' in chat("b")) == ('{"said": "a", "before": 0}', False)
    assert "fork" in str(run(lambda: parallel(as_agent(echo), ["a", "b"])).error)


# All of them


@pytest.mark.parametrize(
    "body, message",
    [
        (lambda: verify("x", threshold=4), "cannot be met"),
        (lambda: verify("x", threshold=1.5), "cannot be met"),
        (lambda: verify("x", threshold=0), "cannot be met"),
        (lambda: verify("x", voters=0), "whole number"),
        (lambda: verify("x", voters=1, lenses=["a", "b"]), "cannot take 2 lenses"),
        (lambda: verify("x", agent=3), "is an agent"),
        (lambda: verify("x", agent="cluade"), "claude"),
        (lambda: converge(["a"], threshold=70), "cannot be met"),
        (lambda: converge("a.py"), "Pass a list"),
        (lambda: pipeline([1]), "needs a stage"),
        (lambda: pipeline([1], agent()), "cannot share one conversation"),
        (lambda: loop(agent(), goal="Go"), "Something must decide"),
        (lambda: loop(agent(), goal="Go", gates=["pytest", "-q"]), "list of commands"),
        (lambda: loop(lambda: None, goal="Go", done=lambda: "No."), "true or false"),
        (lambda: loop(agent(), goal="Go", done="pytest"), "For a command"),
        (lambda: loop(lambda n: n, goal="Go", gates=["true"]), "by name: turn"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_spent(repo, body, message):
    ended = run(body)
    assert (type(ended.error), message in str(ended.error), ended.prompts) == (UsageError, True, [])


def test_empty_lists_work(repo):
    assert run(lambda: [pipeline([], str).values, Graph([]).run().output]).result == [[], None]


def answers(prompt):
    if "Count" in prompt:
        return Edit({"n": "2" if "As things stand" in prompt else "1"})
    return reviewers(prompt) if re.search("refute|Examine", prompt) else prompt.splitlines()[-1].upper()


GRAPH = [
    {"id": "a", "prompt": "a"},
    {"id": "b", "prompt": "b", "readonly": True},
    {"id": "c", "loop": [{"id": "d", "prompt": "{a}{b}{c}"}], "max_iterations": 2},
]
PATTERNS = {
    "pipeline": lambda s: s.pipeline(["x", "y"], lambda x: s.agent()(f"1{x}"), lambda x: s.agent()(f"2{x}")),
    "loop": lambda s: s.loop(s.agent(), goal="Count", gates=["grep -q 2 n"], done=lambda: True),
    "verify": lambda s: s.verify("shaky", agent=s.agent()),
    "converge": lambda s: s.converge(["a"], voters=1, max_rounds=2),
    "graph": lambda s: s.Graph(GRAPH).run(),
}


def comparable(result):
    return result.output if isinstance(result, GraphResult) else result


@pytest.mark.parametrize("name", PATTERNS)
def test_a_kill_after_any_step_repeats_no_finished_turn(repo, name):
    whole = run(lambda: PATTERNS[name](segue), answers)
    turns = len(of_type(whole.events, "agent_done"))
    for step in range(1, len(whole.steps) + 1):
        (repo.folder / "n").unlink(missing_ok=True)
        with crash(after=step):
            run(lambda: PATTERNS[name](segue), answers, id=f"r{step}")
        resumed = run(lambda: PATTERNS[name](segue), answers, id=f"r{step}")
        finished = [each for each in of_type(journal(f"r{step}"), "agent_done") if not each.get("reused")]
        assert (resumed.status, comparable(resumed.result), len(finished)) == (
            "completed",
            comparable(whole.result),
            turns,
        )


@pytest.mark.parametrize("name", PATTERNS)
def test_the_async_form_gives_the_same(repo, name):
    @aio.flow
    async def main():
        return await PATTERNS[name](aio)

    ended = asyncio.run(main.run(agent=ScriptedAgent(answers)))
    (repo.folder / "n").unlink(missing_ok=True)
    assert ended.status == "completed", ended.error
    assert comparable(ended.result) == comparable(run(lambda: PATTERNS[name](segue), answers).result)
