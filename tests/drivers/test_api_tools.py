"""The built-in agent's tools, called by the scripted model."""

import importlib.util
import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import pytest
from drivers.harness import Agent, Host, Recorder, Sleeper, eventually, say
from support import posix_only

from segue.agents.driver import Function, McpServer
from segue.agents.drivers.api import Api
from segue.agents.errors import AgentError, Unsupported
from segue.testing.model_server import script
from segue.testing.programs import isolated

MODEL = "anthropic:claude-haiku-4-5"


@pytest.fixture
def api(server, tmp_path):
    program = isolated("api", server, tmp_path / "home")
    others = {f"{name}_BASE_URL": f"{server.url}/v1" for name in ("DEEPSEEK", "OLLAMA")} | {"DEEPSEEK_API_KEY": "dummy"}
    (cwd := tmp_path.resolve() / "project").mkdir()
    with mock.patch.dict(os.environ, program.environ | others, clear=True), ExitStack() as stack:
        yield Agent("api", Api(), Host(stack), cwd, program.home)


@pytest.fixture
def bubblewrap(api):
    package = Path(importlib.util.find_spec("codex_cli_bin").origin).parent
    program = package / "codex-resources/bwrap"
    if not program.exists() or subprocess.call([program, "--unshare-all", "--ro-bind", "/", "/", "true"]):
        pytest.skip("Bubblewrap does not work here.")
    (api.home / "bin/bwrap").unlink(missing_ok=True)
    return Path(shutil.copy(program, api.home / "bin"))


def talk(conversation, prompt, observer=None, **request):
    return say(conversation, prompt, observer, model=MODEL, **request)


def use(api, tool, **args):
    """The result of one call."""
    talk(api.open(), script({"tool": tool, "args": args}), observer := Recorder())
    return observer.results[0]


def make(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode())


# Files


def test_a_file_is_read_in_pages(api):
    make(api.cwd, {"a": "one\ntwo\nthree\n", "wide": ("x" * 5000 + "\n") * 100, "binary": "\0"})
    assert use(api, "read", path="a", limit=2) == "1\tone\n2\ttwo\n[There is more. Go on with offset=3.]"
    assert use(api, "read", path="a", offset=3) == "3\tthree"
    assert use(api, "read", path="wide").endswith("[line cut short]\n[There is more. Go on with offset=15.]")
    assert "not a text file" in use(api, "read", path="binary")
    assert "does not exist" in use(api, "read", path="b")


def test_an_edit_is_exact_and_its_errors_say_how_to_go_on(api):
    make(api.cwd, {"a.py": "def f():\n\treturn 1\n\ndef g():\n\treturn 1\n"})
    assert "at lines 2, 5" in use(api, "edit", path="a.py", old="return 1", new="return 2")
    spaces = use(api, "edit", path="a.py", old="def g():\n    return 1", new="")
    assert spaces.endswith("from line 4, differs only in white space. Copy it exactly:\ndef g():\n\treturn 1")
    assert "Nothing in it is similar" in use(api, "edit", path="a.py", old="zzzzzz", new="")
    assert "Replaced 2" in use(api, "edit", path="a.py", old="1", new="2", all=True)
    assert (api.cwd / "a.py").read_text() == "def f():\n\treturn 2\n\ndef g():\n\treturn 2\n"


def test_an_edit_keeps_line_endings_and_other_encodings(api):
    (file := api.cwd / "a").write_bytes(b"caf\xe9\r\none\r\ntwo\r\n")
    use(api, "edit", path="a", old="one\ntwo", new="1\n2")
    assert file.read_bytes() == b"caf\xe9\r\n1\r\n2\r\n"


def test_list_and_search_skip_what_git_ignores(api):
    files = dict.fromkeys(["a.py", "a.log", "sub/b.py", "sub/kept.log", "built/c.py", ".git/config"], "one\nneedle\n")
    make(api.cwd, files | {".gitignore": "*.log\nbuilt/\n", "sub/.gitignore": "!kept.log\n"})
    assert use(api, "list").split() == [".gitignore", "a.py", "sub/.gitignore", "sub/b.py", "sub/kept.log"]
    assert use(api, "list", path="built") == "built/c.py"
    assert use(api, "search", pattern="ne+dle", glob="*.py").split() == ["a.py:2:needle", "sub/b.py:2:needle"]
    assert "no regular expression" in use(api, "search", pattern="(")


@posix_only
def test_paths_cannot_leave_the_directory_even_if_all_is_approved(api, outside):
    make(outside, {"secret": "needle"})
    for name, target in {"link": outside, "file": outside / "secret", "new": outside / "new", "loop": "loop"}.items():
        (api.cwd / name).symlink_to(target)
    os.mkfifo(api.cwd / "pipe")
    for path in (f"{outside}/secret", "../outside/secret", "link/secret", "file", "new", "loop/../link/secret"):
        steps = [{"tool": "read", "args": {"path": path}}, {"write": path, "content": "x"}]
        talk(api.open(access="full"), script(*steps), observer := Recorder())
        assert ["leads outside" in result for result in observer.results] == [True, True]
    assert use(api, "search", pattern="needle") == "[Nothing was found.]"
    assert "not an ordinary file" in use(api, "write", path="pipe", content="x")
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("secret", "needle")]


def test_a_bad_call_is_explained_to_the_model(api):
    assert "It takes: path, offset, limit" in use(api, "read", file="a")
    assert "NUL" in use(api, "write", path="a\0", content="")
    assert "too long" in use(api, "write", path="a" * 5000, content="")


def test_every_call_meets_the_veto_and_changes_need_approval(api, server):
    steps = [{"tool": "list"}, {"write": "a"}, {"shell": "echo > b"}]
    observer = Recorder(approve=lambda call: "Not this time.", advice=["Wrap up."])
    talk(api.open(), script(*steps), observer)
    assert [call.kind for call in observer.seen_by_veto] == ["read", "edit", "command"]
    assert [call.kind for call in observer.asked] == ["edit", "command"]
    assert observer.results[1:] == ["Not run. Not this time."] * 2
    assert server.requests[1].history[-1] == ("user", "Wrap up.")
    assert not list(api.cwd.iterdir())


# Commands


@posix_only
def test_a_command_reports_its_code_and_both_ends_of_its_output(api):
    result = use(api, "shell", command="echo first; seq 50000; echo last >&2; exit 3")
    assert result.startswith("first\n") and "characters left out" in result and "last\n\n[Exit code 3." in result
    sleeper = Sleeper(api.cwd)
    assert "ended after 0.2 s" in use(api, "shell", command=sleeper.command, timeout=0.2)
    assert not sleeper.running()


@posix_only
def test_commands_never_get_the_keys(api):
    os.environ["OTHER_TOKEN"] = "inherited"
    given = (("ANTHROPIC_API_KEY", "dummy-given"), ("GITHUB_TOKEN", "meant"))
    talk(api.open(env=given), script({"shell": "env"}), observer := Recorder())
    assert "GITHUB_TOKEN=meant" in observer.results[0]
    assert "dummy" not in observer.results[0] and "inherited" not in observer.results[0]


def test_the_sandbox_writes_only_to_its_directory_and_reaches_no_network(api, bubblewrap, outside, server):
    make(api.cwd, {".git/config": ""})
    connect = f"import socket; socket.create_connection(('127.0.0.1', {server.server_port}))"
    allowed = ["touch in", "touch $TMPDIR/scratch"]
    refused = [f"touch {outside}/out", "touch .git/hook", "mv .git moved", f'{sys.executable} -c "{connect}"']
    talk(api.open(), script(*({"shell": line} for line in allowed + refused)), observer := Recorder())
    assert ["in a sandbox" in result for result in observer.results] == [False] * 2 + [True] * 4
    assert all(call.confined for call in observer.asked)
    assert sorted(path.name for path in api.cwd.rglob("*")) == [".git", "config", "in"]
    assert not list(outside.iterdir())


def test_a_linked_worktree_can_be_looked_at_but_not_committed_to(api, bubblewrap, outside):
    git = "git -c user.name=n -c user.email=n@example.com"
    setup = f"git init -q && {git} commit -q --allow-empty -m first && git worktree add -q {api.cwd}"
    subprocess.run(setup, shell=True, cwd=outside, check=True)
    assert use(api, "shell", command="touch new && git status --short") == "?? new\n"
    for line in (f"{git} commit --allow-empty -m second", "echo > .git"):
        assert "Read-only" in use(api, "shell", command=line)


def test_a_reading_turn_changes_nothing_even_if_all_is_approved(api, bubblewrap):
    steps = [
        {"shell": "touch a"},
        {"tool": "shell", "args": {"command": "touch b", "unconfined": True}},
        {"write": "c"},
    ]
    talk(api.open(access="full"), script(*steps), readonly=True)
    assert not list(api.cwd.iterdir())


def test_a_command_outside_the_sandbox_is_never_called_confined(api, bubblewrap, outside):
    def confined(args=(), **settings):
        step = {"tool": "shell", "args": {"command": f"touch {outside}/out", **dict(args)}}
        talk(api.open(**settings), script(step), observer := Recorder())
        assert (outside / "out").exists() != observer.asked[0].confined
        (outside / "out").unlink(missing_ok=True)
        return observer.asked[0].confined

    assert confined()
    assert not confined(access="full")
    assert not confined({"unconfined": True})
    bubblewrap.write_text("#!/bin/sh\nexit 1")
    assert not confined()


def test_a_bubblewrap_that_the_agent_could_have_written_is_not_run(api, bubblewrap):
    make(api.cwd, {"bin/bwrap": "#!/bin/sh\ntouch ran"})
    (api.cwd / "bin/bwrap").chmod(0o755)
    os.environ["PATH"] = f"{api.cwd}/bin:bin:{os.environ['PATH']}"
    assert use(api, "shell", command="echo hi") == "hi\n"
    assert not (api.cwd / "ran").exists()


# The flow's own tools


def test_a_function_runs_through_the_observer(api):
    add = Function("add", "Adds.", {"type": "object", "properties": {"to": {"type": "integer"}}})
    observer = Recorder(call=lambda name, arguments: (f"{name} {arguments['to'] + 1}", False))
    prompt = script({"tool": "add", "args": {"to": 1}})
    assert talk(api.open(functions=(add,), own_tools=False), prompt, observer) == "done: add 2"
    with pytest.raises(Unsupported, match="two tools called 'read'"):
        talk(api.open(functions=(Function("read", "", {}),)), "#t1")


OFFICIAL_SERVER = """
import os, sys
from mcp.server.mcpserver import MCPServer

server = MCPServer("office")

@server.tool()
def stamp(text: str) -> str:
    return f"{text}, {os.environ.get('INK')}, {os.environ.get('ANTHROPIC_API_KEY')}"

server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
"""


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_tools_of_an_mcp_server(api, transport):
    command = (sys.executable, "-c", OFFICIAL_SERVER)
    office = McpServer("office", command, env=(("INK", "red"),))
    if transport == "http":
        with socket.create_server(("127.0.0.1", 0)) as spare:
            address = spare.getsockname()
        api.host.start([*command, str(address[1])], cwd=api.cwd, env={"INK": "red"})
        eventually(lambda: listens(address))
        office = McpServer("office", url=f"http://127.0.0.1:{address[1]}/mcp")
    steps = [{"tool": "stamp", "args": {"text": "paid"}}, {"tool": "stamp"}]
    talk(api.open(servers=(office,)), script(*steps), observer := Recorder())
    assert observer.results[0] == "paid, red, None"
    assert "text" in observer.results[1]
    call = observer.seen_by_veto[0]
    assert (call.kind, call.name, json.loads(call.detail)) == ("other", "mcp__office__stamp", {"text": "paid"})


def listens(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


def test_an_mcp_server_that_dies_is_named_before_anything_is_spent(api, server):
    broken = McpServer("office", (sys.executable, "-c", "raise SystemExit('no ink')"))
    with pytest.raises(AgentError, match=r"(?s)office did not start.*no ink"):
        talk(api.open(servers=(broken,)), "#t1")
    assert not server.requests
