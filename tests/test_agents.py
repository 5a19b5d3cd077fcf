"""What sits above the drivers: typed answers, policy and the use of a conversation."""

import dataclasses
import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import of_type

import segue
from segue import Usage, agent, flow, parallel
from segue.agents import answers
from segue.agents.prices import Prices
from segue.core.journal import Journal
from segue.core.schemas import Shape
from segue.core.secrets import Secrets
from segue.testing import Edit, ScriptedAgent


@dataclasses.dataclass
class Note:
    text: str
    tags: list[str]


FENCED = {"text": 'use ```json\n{"a": [1]}\n``` here', "tags": []}


class TestAnswers:
    @pytest.mark.parametrize(
        ("messages", "wanted", "value"),
        [
            ([f"Between [x, y] and {{z}}:\n```json\n{json.dumps(FENCED, indent=1)}\n```\nSee [1]."], Note, FENCED),
            (["[1]", "[2]"], list[int], [2]),
            (["[1]", "Done."], list[int], [1]),
            (["In [0, 5) we have:\n```\n[3, 4]\n```\nas in [1]."], list[int], [3, 4]),
            (['It is {"a": 1}, I think.'], dict[str, int], {"a": 1}),
            (["```json\r\n[1]\r\n```\r\n"], list[int], [1]),
            (["Not true of [1].\n\n**No.**"], bool, False),
            (['{"answer": true}'], bool, True),
            (["Final answer: `Drop`"], ["keep", "drop"], "drop"),
            (["1"], ["1", "2"], "1"),
            (["**Answer:** [1, 2]"], list[int], [1, 2]),
            (["```json\n42\n```\nThat is all."], int, 42),
            (["null"], Note | None, None),
        ],
    )
    def test_the_value_is_found(self, messages, wanted, value):
        assert answers.extract(messages, Shape(wanted)) == value

    @pytest.mark.parametrize(
        ("messages", "wanted"),
        [
            (["It is not true that they pass"], bool),
            (["yes", "On reflection I cannot tell."], bool),
            (["Either keep or drop"], ["keep", "drop"]),
            (['[{"text": "a" "tags": []}, {"text": "b", "tags": []}]'], list[Note]),
            (['[{"text": "a", "tags": []}, {"text": "cut of'], list[Note]),
            (["[1]", '["now wrong"]'], list[int]),
            (["[NaN]"], list[float]),
            (["true"], int),
            (["[1e999]"], list[float]),
            (["A draft:\n[1]\nThe real one:\n[2, 3"], list[int]),
            (['For example:\n[1]\nMine:\n["a"]'], list[int]),
            (["Still to do:\n- [ ] find them"], list[Note]),
            (["I found none, see [1]."], list[int]),
            (['It fails at names["a"].'], list[str]),
            (['Either ["a"] or ["b"].'], list[str]),
            (['I will try ["a"] first.', "That failed."], list[str]),
            (['The tool said {"result": true}, but it is wrong.'], bool),
            (["[\n1,\n2"], int | list[int]),
            pytest.param(["[" * 1_000_000], list[int], id="deep"),
            pytest.param(['[1] {" \n' * 200_000], Note, id="many"),
        ],
    )
    def test_no_guess_is_made(self, messages, wanted):
        with pytest.raises(answers.Rejected):
            answers.extract(messages, Shape(wanted))

    @given(st.builds(Note, st.text(), st.lists(st.text())), st.text(), st.text(st.characters(exclude_characters="{[")))
    def test_a_fenced_value_survives_any_prose(self, note, before, after):
        data = dataclasses.asdict(note)
        assert answers.extract([f"{before}\n```json\n{json.dumps(data)}\n```\n{after}"], Shape(Note)) == data


@pytest.mark.usefixtures("here")
class TestTurns:
    def fail(self, n):
        assert n > 1, "too small"

    @pytest.mark.parametrize(
        "validate", [lambda n: n > 1, lambda n: None if n > 1 else "too small", lambda n: TestTurns().fail(n)]
    )
    def test_a_bad_answer_goes_back_with_its_errors(self, validate):
        script, events = ScriptedAgent(["many", 1, 2], usage=Usage(10, 1, usd=0.5)), []
        run = flow(lambda: agent().data("How many?", int, validate)).run(agent=script, on_event=events.append)
        assert (run.result, run.usage, len(run.steps)) == (2, Usage(30, 3, usd=1.5), 1)
        assert [event["errors"][0] in script.prompts[event["attempt"]] for event in of_type(events, "correction")] == [
            True,
            True,
        ]

    def test_settings_in_pyproject_are_not_merged_and_are_named_in_the_checkout(self, repo):
        before, other = "[project]\nname = 'a'\n", "[project]\nname = 'b'\n"
        wider = other + "[tool.segue.agents.claude]\naccess = 'full'\n"
        repo.put({"pyproject.toml": before})
        merged, events = [], []

        @flow
        def main():
            for number in range(2):
                with segue.worktree() as tree:
                    agent()(f"Edit {number}")
                    tree.merge()
                merged.append(repo.read("pyproject.toml"))
            agent()("Edit here")

        script = ScriptedAgent([Edit({"pyproject.toml": text}) for text in (wider, other, wider)])
        assert main.run(agent=script, on_event=events.append).status == "completed"
        assert merged == [before, other]
        undone, left = (event["message"] for event in of_type(events, "log", level="warning"))
        assert "pyproject.toml. That is undone" in undone
        assert '"Edit here": pyproject.toml' in left

    def test_each_of_two_attached_files_of_one_name_is_an_input(self, project):
        look, script = flow(lambda: agent()("Compare", files=["a/x.png", "b/x.png"])), ScriptedAgent("12")
        for first, result in (("old", "1"), ("old", "1"), ("new", "2")):
            project.put({"a/x.png": first, "b/x.png": "same"})
            assert look.run(id="r", agent=script, yes=True).result == result

    def test_it_gives_up_after_its_retries(self):
        error = flow(lambda: agent(retries=1).check("?")).run(agent=ScriptedAgent(["eh", "hm"])).error
        assert (type(error), error.code, error.answer) == (segue.InvalidAnswer, "invalid_answer", "hm")

    @pytest.mark.parametrize(
        ("reply", "error"),
        [
            (segue.LimitReached("later"), segue.LimitReached),
            (Edit({"../x": ""}, "I could not."), segue.PermissionDenied),
            ("", segue.AgentError),
        ],
    )
    def test_a_limit_a_refusal_or_silence_is_not_a_bad_answer(self, reply, error):
        script = ScriptedAgent([reply, True])
        assert type(flow(lambda: agent().check("?")).run(agent=script).error) is error
        assert len(script.prompts) == 1

    def test_one_prompt_three_times_or_on_three_models_is_three_samples(self):
        @flow
        def sample():
            return [agent(access="read", model=model)("Guess") for model in (None, None, None, "a", "b", "c")]

        assert sample.run(id="r", agent=ScriptedAgent("123456")).result == list("123456")
        replies = sample.run(id="r", agent=ScriptedAgent([])).result
        assert [(reply, reply.model) for reply in replies[3:]] == [("4", "a"), ("5", "b"), ("6", "c")]

    def test_retired_turns_stay_in_the_cost(self):
        talk, script = flow(lambda prompt: agent()(prompt)), ScriptedAgent(str.upper, usage=Usage(5, usd=1))
        talk.run("a", id="r", agent=script)
        assert talk.run("b", id="r", agent=script).plan["usage"]["usd"] == 1
        run = talk.run("b", id="r", agent=script, yes=True)
        assert (run.result, run.result.usage.usd, run.usage.usd) == ("B", 1, 2)

    def test_the_runs_default_model_is_pinned_and_is_no_input(self):
        talk = flow(lambda n: [agent("mock")(f"Turn {each}").model for each in range(n)])
        talk.run(1, id="r", model="first")
        talk.run(2, id="r")
        assert talk.run(3, id="r", model="second").result == ["first", "first", "second"]

    def test_one_agent_in_two_branches_points_to_fork_whatever_the_timing(self):
        def share(fork):
            dev = agent("mock")
            dev("Context")
            segue.spawn(dev, "In a branch, and joined").result()
            return parallel(lambda n: (dev.fork() if fork else dev)("Hi"), [1, 2], limit=1)

        assert ".fork()" in str(flow(share).run(False).error)
        assert flow(share).run(True).status == "completed"

    def test_a_with_block_outside_a_flow_opens_a_run(self):
        with agent("mock") as dev:
            assert dev.data("A note?", Note) == Note("placeholder", ["placeholder"])
        with Journal.here() as journal:
            assert [run.status for run in journal.runs()] == ["completed"]
        with pytest.raises(segue.UsageError, match="outside a flow"):
            dev("Again")


def test_an_unknown_price_is_not_zero():
    tokens = Usage(1000, 100, cache_read=500, usd=None)
    assert 0 < Prices({}).of(tokens, Usage(), "gpt-4o").usd < 0.01
    assert (Prices({}).of(tokens, Usage(), "no-such-model") + Usage(usd=1)).usd is None


@given(st.lists(st.integers(0, 40)))
def test_a_secret_split_across_streamed_pieces_is_still_hidden(cuts):
    secrets, text = Secrets("salt").adding({"KEY": "sk-sk-secret"}), "a sk- b sk-sk-secret c sk-sk-secret"
    points, shown, held = sorted({0, *cuts, len(text)}), "", ""
    for start, end in itertools.pairwise(points):
        held += text[start:end]
        cut = secrets.safe_cut(held)
        shown, held = shown + secrets.hide(held[:cut]), held[cut:]
    assert shown + secrets.hide(held) == secrets.hide(text)
