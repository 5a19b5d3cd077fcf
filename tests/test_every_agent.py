"""Budgets, tools and fallback through every real agent at once. Only the model is scripted."""

import json

import pytest
from support import of_type, posix_only

from segue import AgentMissing
from segue.testing import isolated, serve
from segue.testing.model_server import follow_script

pytestmark = posix_only
AGENTS = ["claude", "codex", "opencode", "gemini", "api"]
REQUEST = 150
"""Tokens, in each reply of the scripted model."""
HEADER = """
import json
from segue.testing import script

def real(name, **options):
    return agent(name, **json.loads(os.environ[f"AGENT_{name}"]), **options)
"""


@pytest.fixture
def server():
    with serve() as server:
        yield server


@pytest.fixture
def use(project, server):
    """Makes `real(name)` in a flow that agent, in a scratch environment of its own."""

    def set_up(*names):
        for name in names:
            try:
                program = isolated(name, server, project.root / name)
            except AgentMissing as error:
                pytest.skip(str(error))
            options = {"env": program.environ} | ({"model": program.model} if program.model else {})
            project.env[f"AGENT_{name}"] = json.dumps(options)

    return set_up


def test_one_run_mixes_four_vendors_under_one_budget(project, server, use):
    use(*(names := ["claude", "codex", "opencode", "api"]))
    project.flow(f"return [real(name)('#t' + name) for name in 2 * {names}]", HEADER)
    project.run("--max-tokens", 5 * REQUEST, expect=4)
    assert len(server.requests) == 5
    answers = json.loads(project.resume("--max-tokens", 100 * REQUEST).stdout)
    assert [answer.partition("seen=#t")[2] for answer in answers] == 2 * names
    usage = project.state()["usage"]
    assert (len(server.requests), usage["input"] + usage["cache_read"] + usage["output"]) == (8, 8 * REQUEST)


@pytest.mark.parametrize("name", AGENTS)
def test_eight_in_parallel_keep_to_a_limit(project, server, use, name):
    use(name)
    steps, limit = 30, 12
    body = f"parallel(lambda n: real({name!r})(script(*[{{'shell': f'echo {{i}}'}} for i in range({steps})], {{'text': 'ok'}})), range(8))"
    project.flow(body, HEADER)
    project.run("--max-tokens", limit * REQUEST, expect=4)
    assert project.events()[-1]["limit"] == "--max-tokens"
    assert len(server.requests) <= limit + 8  # One more request for each agent.


@pytest.mark.parametrize("name", ["opencode", "gemini", "api"])  # test_real_agents.py has the other two.
def test_a_nested_schema_is_enforced_in_full(project, use, name):
    use(name)
    models = """
import pydantic

class Part(pydantic.BaseModel):
    code: str = pydantic.Field(pattern="^[A-Z]+$")
    note: str | None = None
    counts: dict[str, int]
    size: int = 1

REPLIES = [{"json": [{"code": code, "counts": {"a": 1}}]} for code in ("ab", "AB")]
"""
    project.flow(f"return real({name!r}).data(script(*REPLIES), list[Part])", HEADER + models)
    assert json.loads(project.run().stdout) == [{"code": "AB", "note": None, "counts": {"a": 1}, "size": 1}]
    assert len(of_type(project.events(), "correction")) == 1


def test_gemini_keeps_to_a_limit_while_it_only_reads(project, server, use):
    use("gemini")
    reads = [{"tool": "glob", "args": {"pattern": f"*.{i}"}} for i in range(30)]
    project.flow(f"parallel(lambda n: real('gemini')(script(*{reads})), range(8))", HEADER)
    project.run("--max-tokens", 20 * REQUEST, expect=4)
    assert len(server.requests) <= 20 + 8
    usage = project.state()["usage"]
    assert usage["input"] + usage["cache_read"] + usage["output"] == REQUEST * len(server.requests)


@pytest.mark.parametrize(("first", "second"), [("claude", "codex"), ("codex", "api"), ("api", "claude")])
def test_a_429_in_mid_conversation_finishes_on_the_fallback_with_its_context(project, server, use, first, second):
    use(first, second)
    limited = []

    def brain(request):
        said = "".join(text for role, text in request.history if role == "user")
        if "#t2" in said and "We have talked before" not in said:
            limited.append(request)
            return {"status": 429, "retry_after": 3600}
        return follow_script(request)

    server.brain = brain
    project.flow(
        f"dev = real({first!r}, fallback=[real({second!r})])\nreturn [dev('#t1'), dev('#t2'), dev('#t3')]", HEADER
    )
    assert json.loads(project.run().stdout)[2].endswith("#t1,#t2,#t3")
    [handover] = of_type(project.events(), "fallback")
    assert (handover["to"].partition(":")[0], bool(limited)) == (second, True)
    assert first in project.segue("doctor", expect=None).stdout.lower().partition("cool")[2]


@pytest.mark.parametrize("name", AGENTS)
def test_a_function_a_question_and_a_scope(project, server, use, name):
    use(name)
    project.repository().flow(
        f"""
        def double(n: int) -> int:
            note(n)
            return 2 * n

        dev = real({name!r}, tools=[double, ask], scope=["src/**"])
        said = dev(script({{"tool": "double", "args": {{"n": 21}}}}))
        try:
            dev(script(*({{"write": str(cwd() / path), "content": "x"}} for path in ("src/in", "out")), {{"text": "ok"}}))
        except PermissionDenied:
            pass
        return [said, dev("Deploy. " + script({{"tool": "ask_person", "args": {{"question": "Which port?"}}}}))]
        """,
        HEADER,
    )
    assert "Which port?" in project.run(expect=4).stderr
    assert (project.notes(), project.read("src/in").strip(), project.read("out")) == (["21"], "x", None)
    server.brain = lambda request: {"text": [text for role, text in request.history if role == "user"][-1]}
    said, deployed = json.loads(project.segue("answer", "r", "8080", "--resume").stdout)
    assert "42" in said
    assert "The person answered: 8080" in deployed
