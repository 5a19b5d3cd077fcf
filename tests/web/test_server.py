"""The dashboard's server, over HTTP."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
from support import alive, eventually, posix_only
from web.harness import play

from segue.core import presence
from segue.core.journal import Journal
from segue.web import markdown
from segue.web.address import Address
from segue.web.api import Api
from segue.web.attendance import Attendance
from segue.web.project import Project

MANY = "@step\ndef work(number):\n    return number\n"


def told(step):
    return [(entry["label"], entry["text"]) for entry in step["entries"]]


# Safety


def test_every_route_needs_the_token(dashboard):
    with Journal(None) as journal:
        routes = [
            (re.sub(r"{\w+}", "1", each.path), each.methods)
            for each in Api(Project(journal), Attendance(journal)).routes()
        ]
    for path, methods in [*routes, ("/api/stream", {"GET"})]:
        for wrong in (None, "Bearer guess", "Bearer é"):
            with dashboard.request(path, {} if "POST" in methods else None, Authorization=wrong) as response:
                assert response.status == 401, path


def test_it_serves_only_its_own_pages_on_loopback(dashboard):
    def status(path="/api/runs", body=None, **headers):
        with dashboard.request(path, body, **headers) as response:
            return response.status

    listening = [each.laddr.ip for each in psutil.Process(dashboard.process.pid).net_connections() if not each.raddr]
    assert listening == ["127.0.0.1"]
    assert status(Origin=f"http://127.0.0.1:{dashboard.port}") == status(Host=f"localhost:{dashboard.port}") == 200
    assert status(Host=f"other.test:{dashboard.port}") == status("/", Host="other.test") == 403
    assert status(Origin="http://other.test") == status(Origin="null") == status(Origin="http://127.0.0.1") == 403
    assert status(body=b"", Content_Length="1000001") == 413
    assert status(body=b"0\r\n\r\n", Transfer_Encoding="chunked") == 411
    assert status("/../server.py") == 404
    with dashboard.request("/", Authorization=None) as response:
        policy = response.headers["content-security-policy"]
        assert dashboard.token.encode() not in response.read()
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_bad_requests_are_explained(dashboard, project):
    project.flow("ask('How many?', int)")
    project.run(expect=4)
    [question] = dashboard.api("runs/r")["questions"]
    for path, body, message in [
        ("runs/nope", None, "There is no run 'nope'"),
        ("runs/r?attempt=7", None, "no attempt 7"),
        ("runs/r/steps/99999", None, "no step 99999"),
        ("runs/r/steps/0", None, "no step 0"),
        ("runs/r/rows?count=9999999", None, "`count`"),
        ("runs/r/rows?folded=x", None, "`folded`"),
        ("runs?start=" + "9" * 30, None, "`start`"),
        ("stream?run=a/b", None, "cannot be a run id"),
        ("runs/r/answer", b"[", "JSON object"),
        ("runs/r/answer", {"question": question["question_id"], "value": "lots"}, "a whole number"),
        ("runs/r/resume", {"flags": {"max_cats": 1}}, "not a flag"),
        ("runs/r/resume", {"flags": {"run": "x"}}, "`flags`"),
        ("runs/r/steps/2/tell", {"text": "Hi"}, "no agent is there"),
        ("runs", {"goal": " ", "flags": {}}, "nothing to start"),
        ("notes", {"id": "rules/none", "action": "delete"}, "`action`"),
    ]:
        assert message in dashboard.api(path, body, expect=400)["error"], path


def test_of_several_answers_the_first_counts_and_the_others_are_told(dashboard, project):
    project.flow("return ask('Which?', int)")
    project.run(expect=4)
    [question] = dashboard.api("runs/r")["questions"]

    def answer(value):
        with dashboard.request("/api/runs/r/answer", {"question": question["question_id"], "value": value}) as response:
            return response.status, value, json.load(response)

    with ThreadPoolExecutor() as pool:
        (first, value, _), *others = sorted(pool.map(answer, range(5)))
    assert first == 200
    assert all(status == 409 and said["error"].endswith(f"counts: {value}") for status, _, said in others)
    assert project.resume().stdout == f"{value}\n"


# The address


def test_an_address_lasts_as_long_as_its_process_and_only_it_gets_the_key(dashboard, project):
    def key(path="/api/runs", **headers):
        with dashboard.request(path, **headers) as response:
            return response.headers["segue-key"]

    first, old = key(), f"Bearer {dashboard.token}"
    assert project.segue("ui").stdout.strip() == dashboard.url
    assert f"End process {dashboard.process.pid}" in project.segue("ui", "--new-token", expect=2).stderr
    dashboard.kill()
    dashboard.start()
    assert key() == first
    assert key(Authorization=old) is key("/", Authorization=None) is key(Origin="http://other.test") is None
    dashboard.kill()
    dashboard.start("--new-token")
    assert key() not in (first, None)


def test_a_port_that_is_taken(dashboard, project):
    dashboard.kill()
    with socket.create_server(("127.0.0.1", dashboard.port)) as taken:
        port = taken.getsockname()[1]
        assert "Choose another with --port" in project.segue("ui", "--port", port, expect=1).stderr
        assert dashboard.start().port != port


@posix_only
def test_ui_on_a_run_waits_for_its_answer_and_the_dashboard_outlives_it(dashboard, project):
    dashboard.kill()
    project.flow("return ask('Name?')")
    running = project.start("run", "flow.py", "--id", "r", "--ui", "-q")
    line = running.stderr.readline()
    [file] = (project.root / "state").rglob("dashboard.json")
    where = Address(**json.loads(file.read_text()))
    dashboard.port, dashboard.token, pid = where.port, where.token, where.pid
    try:
        assert line == f"Dashboard: http://127.0.0.1:{dashboard.port}/?token={dashboard.token}#/runs/r\n"
        assert file.stat().st_mode & 0o777 == 0o600
        eventually(lambda: dashboard.api("runs")["rows"])
        [question] = eventually(lambda: dashboard.api("runs/r")["questions"])
        dashboard.api("runs/r/answer", {"question": question["question_id"], "value": "Ada"})
        assert (running.stdout.read(), running.wait()) == ("Ada\n", 0)
        assert dashboard.api("runs/r")["status"] == "completed"
    finally:
        psutil.Process(pid).terminate()
    eventually(lambda: not alive(pid))
    assert "Choose one" in project.run("--ui", "--dry-run", expect=2).stderr


def test_a_run_without_ui_loads_none_of_it(project):
    project.flow("return [name for name in sys.modules if name.startswith(('segue.web', 'starlette', 'uvicorn'))]")
    assert json.loads(project.run().stdout) == []


def test_the_stream_beats_tells_of_changes_and_makes_the_run_attended(dashboard, project):
    project.flow("return ask('Go?', bool)")
    with dashboard.request("/api/stream?run=r") as stream:
        assert stream.headers["content-type"].startswith("text/event-stream")
        assert b"event: heartbeat\n" in stream
        running = project.start("run", "flow.py", "--id", "r")
        assert b"event: change\n" in stream and b'data: {"waiting": 1}\n' in stream
        project.segue("answer", "r", "yes")
        assert running.wait() == 0


def test_a_run_is_unattended_once_its_page_has_been_closed_for_a_while(here):
    with Journal.here() as journal:
        attendance = Attendance(journal)
        attendance.note("r")
        attendance.lapse()
        assert presence.is_watched(journal, "r") and not presence.is_watched(journal, "other")
        attendance.lapse(after=0)
        assert not (presence.is_watched(journal, "r") or attendance.anybody)


# What it shows


def test_runs_that_need_a_person_come_first(dashboard, project):
    project.flow("ask('Go on?\\nThink first.', bool)")
    project.segue("run", "flow.py", "--id", "asking", expect=4)
    project.flow("crash()")
    project.crash()
    project.flow("sh('exit 3')")
    project.segue("run", "flow.py", "--id", "latest", expect=1)
    asking, died, latest = dashboard.api("runs")["rows"]
    assert (asking["asks"], died["status"], latest["status"]) == (["Go on?"], "interrupted", "failed")
    assert "code 3" in latest["about"]
    assert [run["id"] for run in dashboard.api("runs?search=LATE")["rows"]] == ["latest"]
    assert [run["id"] for run in dashboard.api("runs?start=1&count=1")["rows"]] == ["r"]


def test_builds_are_told_apart_and_found_by_their_goals(dashboard, project):
    project.write("@flow\ndef main(goal: str):\n    pass")
    for goal in ("Mend the lexer", "Add a flag"):
        project.segue("run", "flow.py", "--goal", goal)
    assert [run["goal"] for run in dashboard.api("runs?search=LEXER")["rows"]] == ["Mend the lexer"]


def test_a_request_that_died_with_its_process_needs_nobody(dashboard, project):
    project.flow("sh('echo one')")
    project.run()
    project.edit("one", "two")
    with dashboard.request("/api/stream?run=r") as stream:
        stream.readline()
        asking = project.start("resume", "r")
        [question] = eventually(lambda: dashboard.api("runs/r")["questions"])
        assert b'data: {"waiting": 1}\n' in stream
        asking.kill()
        eventually(lambda: dashboard.api("runs/r")["status"] == "interrupted")
    with dashboard.request("/api/stream") as stream:
        assert (stream.readline(), stream.readline())[1] == b'data: {"waiting": 0}\n'
    refused = dashboard.api("runs/r/answer", {"question": question["question_id"], "value": True}, expect=400)
    assert "would reach nobody" in refused["error"]
    project.segue("export", "r", "--html")
    assert '"status":"interrupted"' in project.read("r.html") and '"status":"running"' not in project.read("r.html")


@posix_only
def test_a_key_that_was_written_to_a_file_is_masked_in_diffs(project):
    project.repository().env["SHOP_API_KEY"] = key = "dummy-0123456789abcdef"
    project.flow("sh('echo $SHOP_API_KEY > settings')")
    project.run()
    project.segue("export", "r", "--html")
    assert "+[secret:SHOP_API_KEY:key]" in project.read("r.html") and key not in project.read("r.html")


def test_markdown_that_nests_too_deeply_is_shown_as_it_is():
    text = "*" * 3000 + "a" + "*" * 3000
    assert markdown.parse(text) == ["pre", text]


def test_a_long_run_answers_before_it_has_all_been_read(dashboard, project):
    project.flow(
        "with phase('All'):\n    for number in range(5000):\n        work(number)\nsh('exit 1', check=False)", MANY
    )
    project.run("-q")
    first = dashboard.api("runs/r")
    assert (first["loading"], first["steps"]["ran"]) == (True, 5001)
    assert [row["status"] for row in dashboard.api("runs/r/rows?count=2")["rows"]] == ["loading", "completed"]
    [row] = dashboard.api("runs/r/rows?start=4000&count=1")["rows"]
    assert told(dashboard.api(f"runs/r/steps/{row['id']}")) == [("result", "3999")]
    eventually(lambda: not dashboard.api("runs/r")["loading"])
    last = dashboard.api("runs/r/rows?start=end&count=1")
    assert (last["start"], last["total"], last["loading"]) == (5001, 5002, False)
    assert dashboard.api("runs/r/rows?folded=2")["total"] == 2
    assert [row["name"] for row in dashboard.api("runs/r/rows?only=trouble")["rows"]] == ["$ exit 1"]
    assert [row["name"] for row in dashboard.api("runs/r/rows?search=WORK&count=2")["rows"]] == ["All", "work"]


@posix_only
def test_a_turn_and_a_gate_in_full(dashboard, project):
    body = """
        dev = agent()
        dev.check("Is it so?")
        gate("echo checking; test -f b.txt", fix=dev)
    """
    play(project, body, "['Perhaps', True, Edit({'b.txt': 'bee'})]", "max_usd=1, max_turns=4")
    checked = dashboard.step("Is it so?")
    assert [label for label, _ in told(checked)] == ["prompt", "rejected", "correction", "answer"]
    assert checked["usage"]["output"] > 0
    assert [
        (label, text.split("\n")[-1]) for label, text in told(dashboard.step("gate echo checking; test -f b.txt"))
    ] == [
        ("failed", "checking"),
        ("budget", "the run has passed 70% of its limit: $0.75 of $1.00"),
        ("passed", "checking"),
    ]
    fix = dashboard.api("runs/r/rows?only=turns")["rows"][-1]
    assert "+bee" in dashboard.api(f"runs/r/steps/{fix['id']}/changes")["patch"]
    assert "+bee" in dashboard.api("runs/r/changes")["places"][0]["patch"]
    assert [each["text"] for each in dashboard.api("runs/r")["budgets"]] == ["2 of 4 turns", "$0.75 of $1.00"]


def test_reused_retired_and_why_a_step_ran_again(dashboard, project):
    def why(name):
        return dashboard.api(f"runs/r/steps/{dashboard.step(name)['id']}/changes")["rerun"]

    project.flow(
        "sh('echo a')\nsh('echo b')\nsh('echo c')\nlast()",
        "@step\ndef last():\n    time.sleep(600 * os.path.exists('../hang'))\n",
    )
    project.run()
    project.edit("echo b", "echo B")
    project.put({"../hang": ""})
    hanging = project.start("resume", "r", "--yes", "-q")
    eventually(lambda: dashboard.api("runs/r/rows?only=running&search=last")["rows"])
    hanging.kill()
    eventually(lambda: dashboard.api("runs/r")["status"] == "interrupted")
    (project.root / "hang").unlink()
    rows = [(row["name"], row["status"]) for row in dashboard.api("runs/r/rows")["rows"]]
    assert rows == [
        ("$ echo a", "reused"),
        *((name, "retired") for name in ("3 earlier steps retired", "$ echo b", "$ echo c", "last")),
        ("$ echo B", "completed"),
        ("$ echo c", "completed"),
        ("last", "interrupted"),
    ]
    assert (told(dashboard.step("$ echo a")), dashboard.step("$ echo a")["reused_from"]) == ([("output", "a")], 1)
    assert why("$ echo B")["why"] == "Its command changed." and "-echo b\n+echo B" in why("$ echo B")["diff"]
    assert why("$ echo c")["why"].startswith("The steps before it changed.")
    project.edit("    last()", "    last()\n    sh('echo new')")
    project.resume()
    assert (why("last")["why"], why("$ echo new")) == ("It had not finished.", None)
    assert [row["status"] for row in dashboard.api("runs/r/rows?attempt=1")["rows"]] == ["completed", *["retired"] * 3]


def test_activity_comes_in_pages_that_join_up(dashboard, project):
    project.flow("for number in range(450):\n    log(f'{number}')")
    project.run("-q")
    pages = [dashboard.api("runs/r/activity")]
    while pages[-1]["earlier"]:
        pages.append(dashboard.api(f"runs/r/activity?before={pages[-1]['earlier']}"))
    logged = [each["text"] for page in pages for each in page["entries"] if each["label"] == "log"]
    assert (len(pages), logged) == (3, [str(number) for number in reversed(range(450))])


def test_a_running_run_can_be_exported_as_a_page(project):
    project.flow("log('asleep')\nsleep(600)")
    project.start("run", "flow.py", "--id", "r", "-q")
    eventually(
        lambda: project.segue("export", "r", "--html", expect=None) and "asleep" in (project.read("r.html") or "")
    )
