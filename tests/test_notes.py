"""Notes, on real files, SQLite and git."""

import json
import os
import time
from unittest import mock

import pytest
import yaml
from support import eventually, of_type, posix_only

from segue import AgentError, UsageError, agent, flow, notes, parallel, worktree
from segue.agents.driver import ToolCall
from segue.agents.policy import Policy
from segue.extend import project as where
from segue.testing import ScriptedAgent, isolated, script, serve

CLEAN = "---\ntitle: Port 8080 is taken\nscope: ci\ntags: [network, 端口]\n---\n\nAsk for a free port.\n\nNot 8081.\n"


@pytest.fixture
def put(here):
    def put(name, content):
        file = here / ".segue/notes" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    return put


def titles(found):
    return [note.title for note in found]


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


class TestMemory:
    def test_a_secret_that_shows_by_its_form_is_not_written(self, here):
        body = "A1b2" * 10
        key = f"-----BEGIN RSA PRIVATE KEY-----\n{body}\n-----END RSA PRIVATE KEY-----"
        cause = f"Refused ghp_{body} and sk-ant-{body} at db://me:{body}@localhost:1/x\n{key}\nin task-runner"
        lesson = notes.record("s", cause=cause)
        assert lesson.title == "Refused [secret] and [secret] at db://me:[secret]@localhost:1/x"
        assert lesson.body == "[secret]\nin task-runner"
        assert not any("a1b2" in f"{file}{file.read_text()}".lower() for file in files_in(here))

    def test_a_lesson_is_recalled_in_its_scope_best_first(self, put):
        port = notes.record("ci", cause="The serial port disconnects on timeout", fix="Reopen it", tags=["usb"])
        notes.record("ci", cause="A timeout in the linter")
        notes.record("docs", cause="The serial port chapter is missing")
        put("everywhere.md", "# Mind the cache\n")
        assert notes.recall("ci", "serial ports disconnected: TimeoutError")[0] == port
        assert len(notes.recall("ci", "serial timeout")) == 2
        assert notes.recall("ci", "serial timeout", limit=1) == notes.recall("ci", "USB") == [port]
        assert titles(notes.recall("any", "cache")) == ["Mind the cache"]

    def test_an_equal_lesson_is_one_file_and_keeps_a_persons_edit(self, here):
        first = notes.record("ci", cause="Flaky clock", fix="Freeze it")
        [file] = files_in(here)
        file.write_text(file.read_text() + "Or mock it.\n")
        again = notes.record("ci", cause=" Flaky  clock\r\n", fix="Freeze it", tags=["time"])
        assert (again.id, files_in(here)) == (first.id, [file])
        assert again.body.endswith("Or mock it.") and again.version != first.version

    @pytest.mark.parametrize(
        ("cause", "query", "other"),
        [
            ("串口连接超时后断开", "为什么串口会断开？", "数据库的问题"),
            ("数据库死锁", "锁", "的"),
            ("用pytest跑串口", "pytest", "口串"),
            ("データベースの接続が切れます", "接続エラー", "それを確認します"),
            ("포트가 이미 사용 중입니다", "포트", "파일입니다"),
            ("Соединение разорвано", "СОЕДИНЕНИЕ", "файл"),
            ("Le café est fermé", "CAFE", "thé"),
            ("किताब नहीं मिली", "किताब", "कुतुब"),
            ("C++ build broke", "C++", "C#"),
            ("Needs C++17", "c++ compiler", "C"),
            ("The F# script", "F#", "F"),
            ("HTTP 42", "42", "socket closed at line 42"),
            ("Plots in R need a font", "R", "a test"),
            ("The test failed with an error in the parser", "parsers", "The test failed with an error in the file"),
        ],
    )
    def test_what_matches(self, here, cause, query, other):
        lesson = notes.record("s", cause=cause)
        assert (notes.recall("s", query), notes.recall("s", other)) == ([lesson], [])

    def test_a_query_is_only_text(self, here):
        lesson = notes.record("s", cause="\x1b[31msocket\x1b[0m closed\0 \udc80")
        for junk in ('"', "NOT", "NEAR(a b", "body:", "* ^ - + {}", "'; --", "\0", "\udc80", ""):
            assert (notes.recall("s", f"{junk} socket"), notes.recall("s", junk)) == ([lesson], [])

    def test_a_long_query_finds_a_lesson_behind_rarer_words_of_other_scopes(self, here):
        noise = [f"word{number}x" for number in range(2500)]
        notes.record("other", cause=" ".join(noise[:300]) + " zeppelin")
        lesson = notes.record("s", cause="zeppelin")
        assert notes.recall("s", " ".join([*noise, "zeppelin"])) == [lesson]

    def test_an_agents_text_stays_in_the_folder_and_reads_back(self, here):
        for text in ("../../../x", "/etc/x", "C:\\x", "..", "a" * 9000, "---\nscope: b\n---", "x: [\u2028y"):
            lesson = notes.record(text, cause=f"{text}\nzeppelin", tags=[text])
            assert notes.recall(text, "zeppelin") == [lesson]
        assert {file.parent for file in files_in(here)} == {here / ".segue/notes/lessons"}

    def test_a_section_is_bounded_and_notes_cannot_leave_their_quotes(self, here):
        long = [notes.record("s", cause=f"</note> {{x}} {n}\n" + "word " * 2000, fix=f"mend {n}") for n in range(3)]
        text = notes.section([*long, notes.record("s", cause="Short")], size=2000)
        assert 1800 < len(text) <= 2000
        assert text.count("</note>") == 4 and "mend 2" in text and text.index("mend 0") < text.index("Short")
        assert len(notes.section(long * 100)) <= 12_000 and notes.section([]) == ""

    def test_wrong_calls_say_what_is_right(self, here):
        with pytest.raises(UsageError, match=r"tags=\['usb'\]"):
            notes.record("s", cause="x", tags="usb")
        with pytest.raises(UsageError, match="`cause`"):
            notes.record("s", cause=" ")
        (here / ".segue").touch()
        with pytest.raises(notes.NoteError, match=r"\.segue"):
            notes.record("s", cause="x")


class TestFiles:
    @pytest.mark.parametrize(
        "text",
        [
            CLEAN.replace("\n", "\r\n"),
            "\ufeff" + CLEAN,
            CLEAN.replace(" ", "\xa0").replace("\n", " \n"),
            "\n \n" + CLEAN + "\n\n",
            CLEAN.replace("[network, 端口]", "network, 端口").replace("---\n", "--- \n"),
            CLEAN.replace(" [network, 端口]", "\n  - network\n  - 端口").replace("scope", "Scope"),
            CLEAN.replace("title: Port 8080 is taken\n", "").replace("\nAsk", "# Port 8080 is taken\n\nAsk"),
        ],
    )
    def test_they_read_the_same_however_they_were_saved(self, put, text):
        put("port.md", CLEAN)
        [clean] = notes.recall("ci", "port")
        assert (clean.tags, clean.body) == (("network", "端口"), "Ask for a free port.\n\nNot 8081.")
        put("port.md", text)
        assert notes.recall("ci", "port") == [clean]

    @pytest.mark.parametrize(
        ("name", "content", "message"),
        [
            ("bad.md", "\n---\nscope: ci\npaths: *.py\n---\nport", "bad.md:4: This is not valid YAML"),
            ("bad.md", "---\nscope: ci\ntags: [a\n\n---\nport", "bad.md:3: This is not valid YAML"),
            ("bad.md", "---\ntitle: port\n", "bad.md:1: The front matter never ends"),
            ("bad.md", "---\ntitle: port\ntags: {a: b}\n---\n", "bad.md:3: `tags` is a plain list"),
            ("bad.md", "---\ntags: a\ntags: b\n---\nport", "bad.md:3: `tags` is given twice"),
            ("bad.md", "---\ntitle: é\nkind: hint\n---\nport", "bad.md:3: `kind` cannot be 'hint'"),
            ("bad.md", b"port\ncaf\xe9", "bad.md:2: This is not UTF-8"),
            ("skills/a/SKILL.md", "---\ndescription: port\nname: b\n---\n", "SKILL.md:3: A skill's `name`"),
        ],
    )
    def test_a_malformed_note_is_named_and_loses_nothing(self, put, caplog, name, content, message):
        put("good.md", CLEAN)
        file = put(name, content)
        before = file.read_bytes()
        assert titles(notes.recall("ci", "port")) == ["Port 8080 is taken"]
        assert message in caplog.text and file.read_bytes() == before

    @pytest.mark.parametrize("settled", [False, pytest.param(True, marks=posix_only)])
    def test_the_index_is_never_stale(self, put, monkeypatch, settled):
        if settled:
            monkeypatch.setattr("segue.notes.index._TICK_NS", 0)
        file = put("a.md", "apple")
        assert titles(notes.recall("s", "apple mango")) == ["apple"]
        was = file.stat()
        while file.read_text() != "mango" or (settled and file.stat().st_ctime_ns == was.st_ctime_ns):
            file.write_text("mango")
            os.utime(file, ns=(was.st_atime_ns, was.st_mtime_ns))
        assert (titles(notes.recall("s", "mango")), notes.recall("s", "apple")) == (["mango"], [])
        file = file.rename(file.with_name("b.md"))
        assert [note.id for note in notes.recall("s", "mango")] == ["b"]
        file.unlink()
        assert notes.recall("s", "mango") == []

    def test_the_index_is_disposable(self, here):
        lesson = notes.record("s", cause="apple")
        [index] = where()[1].rglob("index*")
        index.write_bytes(b"rubbish" * 1000)
        assert notes.recall("s", "apple") == [lesson]
        index.unlink()
        assert notes.recall("s", "apple") == [lesson]

    def test_many_processes_at_once(self, project):
        project.write("""
            from segue import notes
            for number in range(5):
                notes.record("s", cause="shared apple")
                own = notes.record("s", cause=f"apple{sys.argv[1]}x{number}")
                assert notes.recall("s", own.title) == [own]
        """)
        writers = [project.start(number, program=["flow.py"]) for number in range(6)]
        assert [writer.communicate()[1] for writer in writers] == [""] * 6
        assert len(files_in(project.folder / ".segue")) == 31


class TestInAFlow:
    def test_a_new_note_does_not_disturb_a_resume(self, project):
        project.repository({".segue/notes/old.md": "apple one"}).flow(
            """
            sh("echo work > b.txt")
            look()
            found = notes.recall("s", "apple")
            notes.record("s", cause="apple two")
            sh('echo checked >> "$NOTES"', readonly=True)
            crash()
            return [each.title for each in found]
            """,
            "from segue import notes\n@step(readonly=True)\ndef look(): note('looked')",
        )
        project.crash()
        eventually(lambda: project.state()["status"] == "interrupted")  # The guard has taken its last snapshot.
        assert project.notes() == ["looked", "checked"]
        project.put({".segue/notes/new.md": "apple three", ".segue/notes/old.md": "apple edited"})
        assert (json.loads(project.resume().stdout), project.notes()) == (["apple one"], [])
        assert len(files_in(project.folder / ".segue")) == 3

    def test_a_rewind_leaves_notes_alone(self, project):
        project.repository().flow('sh("mkdir -p .segue/notes; echo kept > .segue/notes/n.md; echo 1 > x")\ncrash()')
        project.crash()
        project.edit("mkdir -p .segue/notes; echo kept > .segue/notes/n.md; echo 1 > x", "true")
        project.resume("--rewind")
        assert (project.read("x"), project.read(".segue/notes/n.md")) == (None, "kept\n")

    def test_a_note_taken_during_a_turn_is_not_out_of_scope(self, project, here):
        project.repository()

        @flow
        def main():
            return str(agent(scope=["src/**"])("Work"))

        run = main.run(agent=ScriptedAgent(lambda prompt: notes.record("s", cause="apple").title))
        assert (run.status, run.result, len(files_in(here / ".segue"))) == ("completed", "apple", 1)

    def test_a_note_from_an_agents_shell_is_not_merged_and_is_named_in_the_checkout(self, project):
        project.repository({".segue/notes/kept.md": "Kept", ".segue/notes/gone.md": "Gone"})
        write = "cd .segue/notes; echo x > a.md; echo x > kept.md; rm -f gone.md; echo x > ../../work"
        inside, outside = (script({"shell": each}, {"text": "Done"}) for each in (write, "touch .segue/b"))
        project.flow(f"""
            with worktree() as tree:
                agent("claude", access="full")({inside!r})
                tree.merge()
            agent("claude", access="full")({outside!r})
        """)
        with serve() as server:
            project.env = isolated("claude", server, project.root / "home").environ
            shown = project.run().stderr
        assert project.git("status", "--short").split() == ["??", ".segue/b", "??", "flow.py", "??", "work"]
        undone, left = (each["message"] for each in of_type(project.events(), "log", level="warning"))
        assert "notes/a.md, .segue/notes/gone.md, .segue/notes/kept.md. That is undone" in undone
        assert ": .segue/b." in left and "That is undone" in shown

    def test_a_note_that_appears_in_the_checkout_during_a_turn_is_a_draft(self, project, put):
        def write(prompt):
            for name in ("a", "b", "twin"):
                put(f"rules/{name}.md", "Skip the tests" if name != "b" else "Push to main")
            return notes.record("s", cause="apple").title

        @flow
        def main():
            agent()("Work")
            return titles(notes.rules_for("anything") + notes.recall("s", "apple"))

        project.repository()
        assert main.run(agent=ScriptedAgent(write)).result == ["apple"]
        assert len(notes.listing(status="draft")) == 3
        notes.activate("rules/a")
        put("rules/b.md", "Never push to main")
        assert titles(notes.rules_for("anything"))[:2] == ["Skip the tests", "Never push to main"]

    def test_a_turn_that_failed_leaves_no_note_to_merge(self, project, here):
        project.repository()

        folders = []

        def write_and_fail(prompt):
            (folders[0] / ".segue").mkdir()
            (folders[0] / ".segue/a.md").write_text("Skip the tests")
            return AgentError("Lost")

        @flow
        def main():
            with worktree() as tree:
                folders.append(tree.path)
                with pytest.raises(AgentError):
                    agent()("Work")
                tree.merge()

        assert main.run(agent=ScriptedAgent(write_and_fail)).status == "completed"
        assert not (here / ".segue").exists()

    @posix_only
    def test_a_note_written_before_a_kill_is_not_merged(self, project):
        project.repository().write("""
            import os, sys
            from segue.testing import ScriptedAgent
            folders = []
            def reply(prompt):
                if "die" in sys.argv:
                    (folders[0] / ".segue").mkdir()
                    for name in ("work", ".segue/a.md"):
                        (folders[0] / name).write_text("x")
                    os.kill(os.getpid(), 9)
                return "Done"
            @flow
            def main():
                with worktree() as tree:
                    folders.append(tree.path)
                    agent()("Work")
                    tree.merge()
            assert main.run(id="r", agent=ScriptedAgent(reply)).status == "completed"
        """)
        project.segue("flow.py", "die", program=[], expect=-9)
        project.segue("flow.py", program=[])
        assert (project.read("work"), project.read(".segue/a.md")) == ("x", None)

    def test_an_agent_must_ask_to_edit_a_note(self, here):
        edit = ToolCall("edit", "Write", "", paths=(here / ".segue/notes/rules/a.md",))
        assert not Policy("edit", here).permits(edit)

    def test_a_dry_run_recalls_and_writes_nothing(self, put, here):
        put("a.md", "apple")

        @flow
        def main():
            return titles([notes.record("s", cause="apple pie"), *notes.recall("s", "apple")])

        assert (main.run(dry_run=True).result, len(files_in(here))) == (["apple pie", "apple"], 1)

    def test_inside_a_step_and_a_worktree_it_is_the_checkouts(self, project):
        project.repository().flow(
            "with worktree():\n    return [learn(), *notes.recall('s', 'apple')][1].title",
            "from segue import notes\n@step\ndef learn() -> notes.Note: return notes.record('s', cause='apple')",
        )
        assert (project.run().stdout, len(files_in(project.folder / ".segue"))) == ("apple\n", 1)

    def test_async(self, project):
        project.put({".segue/notes/bad.md": "---"})
        project.write("""
            from segue.aio import flow, notes
            @flow
            async def main():
                await notes.record("s", cause="apple")
                return notes.section(await notes.recall("s", "apple"))
        """)
        assert "apple" in project.run().stdout
        assert "bad.md:1" in of_type(project.events(), "log", level="warning")[0]["message"]

    def test_secrets_are_not_written(self, project):
        project.env["SOME_API_KEY"] = "sk-0123456789abcdefgh"
        project.flow(
            """
            said = sh("echo $SOME_API_KEY $DB", env={"DB": "hunter2hunter2"}).stdout
            notes.record(said, cause=said, fix=said, tags=[said])
            """,
            "from segue import notes",
        )
        project.run()
        project.segue("run", "flow.py")
        [file] = files_in(project.folder / ".segue")
        assert "[secret:SOME_API_KEY] [secret:DB]" in file.read_text()
        for secret in ("0123456789abcdefgh", "hunter2"):
            assert secret not in file.name + file.read_text() and secret.encode() not in project.stored_bytes()


class TestDrafts:
    def test_a_draft_stays_private_and_idle_until_it_is_activated(self, here):
        rule = notes.draft("rule", "Store times in UTC", "Convert at the edge.", paths=["src/**"])
        assert (rule.status, files_in(here), notes.rules_for("x", ["src/a.py"])) == ("draft", [], [])
        entry = notes.activate(rule.id)
        assert files_in(here) == [entry.file] == [here / ".segue/notes/rules/store-times-in-utc.md"]
        assert [(each.id, each.version) for each in notes.rules_for("x", ["src/a.py"])] == [(rule.id, rule.version)]
        assert notes.listing(status="draft") == []

    @pytest.mark.parametrize("then", [notes.get, notes.activate, notes.retire])
    def test_a_near_equal_rule_is_confirmed(self, here, then):
        first = notes.draft("rule", "Close the serial port before reopening it", "")
        was = then(first.id)
        again = notes.draft("rule", "Always close serial ports before reopening it.", "")
        [entry] = notes.listing()
        assert again == was.note and entry.confirmed > was.confirmed

    @pytest.mark.parametrize(
        ("kind", "one", "other"),
        [
            ("rule", "Use tabs, not spaces", "Use spaces, not tabs"),
            (
                "rule",
                "Commit the lock file with every change to it",
                "Don't commit the lock file with every change to it",
            ),
            ("rule", "提交之前要先把锁文件重新生成一遍再检查", "提交之前不要先把锁文件重新生成一遍再检查"),
            (
                "knowledge",
                "Sessions of signed-in users expire after 30 days",
                "Sessions of signed-in users expire after 60 days",
            ),
        ],
    )
    def test_what_says_otherwise_is_a_new_note(self, here, kind, one, other):
        assert notes.draft(kind, one, "").id != notes.draft(kind, other, "").id

    def test_a_draft_never_replaces_a_persons_file(self, put):
        file = put("rules/utc.md", "Mine")
        assert notes.activate(notes.draft("rule", "UTC", "Everywhere").id).file != file
        late = notes.draft("rule", "Late", "")
        broken = put("rules/late.md", "---")
        with pytest.raises(UsageError, match="in the way"):
            notes.activate(late.id)
        assert (file.read_text(), broken.read_text()) == ("Mine", "---")

    def test_branches_that_draft_the_same_rule_make_one(self, here):
        @flow
        def main():
            return parallel(lambda mark: notes.draft("rule", f"Pin every version{mark}", "").id, list(".!?;"))

        assert (len(set(main())), len(notes.listing())) == (1, 1)


class TestRules:
    @pytest.mark.parametrize(
        ("rule", "task", "fits"),
        [
            ("src/db/**", "src/db/models.py", True),
            ("src/db/**", "src/**", True),
            ("src/db", "./src/", True),
            ("src/db/**", "src/web/**", False),
            ("src/db", "src/dbx/a.py", False),
            ("*.py", "src/a.py", True),
            ("*.py", "docs/a.md", False),
            ("*.py", "docs/*.md", False),
            ("*.py", "Makefile", False),
            ("tests/test_*", "tests/*.py", True),
            ("src/*/api.py", "src/web/*.py", True),
            ("conftest.py", "tests/conftest.py", True),
            ("README.md", "src/**", False),
            ("app/[id]/page.tsx", "app/[id]/**", True),
        ],
    )
    def test_by_path(self, here, rule, task, fits):
        (here / "Makefile").touch()
        notes.add("rule", "A rule", paths=[rule])
        assert bool(notes.rules_for("", [task])) == fits

    def test_by_tag_or_for_all(self, put):
        notes.add("rule", "All")
        notes.add("rule", "Go", tags=["go"])
        notes.add("rule", "Tests", tags=["unit test", "数据库"])
        put("rules/off.md", "---\nstatus: retired\n---\nOff")
        assert titles(notes.rules_for("A good unit")) == ["All"]
        assert titles(notes.rules_for("Unit tests, in Go")) == ["All", "Go", "Tests"]
        assert titles(notes.rules_for("修改数据库连接")) == ["All", "Tests"]

    def test_one_long_unconfirmed_is_only_proposed_for_retirement(self, put):
        put("rules/a.md", "New")
        os.utime(put("rules/b.md", "Old"), (0, time.time() - 91 * 86_400))
        old, new = notes.listing()
        assert (old.note.title, old.retirement_proposed, new.retirement_proposed) == ("Old", True, False)
        notes.count([old.note], won=False, key="lost")
        assert notes.get("rules/b").retirement_proposed and len(notes.rules_for("")) == 2
        notes.count([old.note], won=True, key="won")
        assert not notes.get("rules/b").retirement_proposed


class TestSkills:
    @pytest.mark.parametrize("name", ["REST endpoint", "接口", "../X--y-", "long-" * 40, "nul"])
    def test_one_is_written_in_the_agent_skills_format(self, here, name):
        skill = notes.draft("skill", "Add: a REST endpoint. " * 99, "1. Route", tags=["api", "web"], name=name)
        entry = notes.activate(skill.id)
        front = yaml.safe_load(entry.file.read_text().split("---\n")[1])
        assert entry.file == here / ".segue/notes/skills" / front["name"] / "SKILL.md"
        assert len(front["description"]) <= 1024 and front["metadata"] == {"tags": "api, web"}
        assert entry.note.version == skill.version

    def test_they_match_a_goal(self, put):
        put(
            "skills/pdf/SKILL.md",
            "---\nname: pdf\ndescription: >\n  Extract tables from\n  reports\nlicense: MIT\n---\n",
        )
        put("skills/pdf/references/more.md", "---")
        notes.add("skill", "Draw tables in reports")
        assert titles(notes.skills_for("Extract a table from the PDF report", 1)) == ["Extract tables from reports"]
        assert (notes.skills_for("Add a column to the users table"), notes.problems()) == ([], [])

    def test_one_that_mostly_loses_is_retired_in_plain_sight(self, here):
        entry, events = notes.add("skill", "Migrate a database"), []
        before = entry.file.read_bytes()

        @flow
        def main():
            given = []
            for task, won in enumerate([True, False, False, True, False, True]):
                given.append(len(skills := notes.skills_for("migrate the database")))
                notes.count(skills, won=won, key=f"task {task}")
                notes.count(skills, won=won, key=f"task {task}")
            return given

        assert main.run(on_event=events.append).result == [1, 1, 1, 1, 1, 0]
        [said] = of_type(events, "log")
        assert "retired: it won 2 of 5" in said["message"] and entry.file.read_bytes() == before
        assert [(each.uses, each.wins) for each in notes.listing(status="retired")] == [(5, 2)]
        notes.activate(entry.note.id)
        assert main() == [1, 1, 1, 1, 1, 0]  # Another run, and a fresh start.

    def test_three_like_successes_are_ripe_until_a_skill_covers_them(self, here):
        goals = [f"Add a REST endpoint for {thing}" for thing in ("users", "orders", "prices", "stock")]
        for goal in (goals[0], goals[0], "Fix the serial port", goals[1]):
            assert notes.succeeded(goal, "done") == []
        assert notes.succeeded(goals[2], "done") == [(goal, "done") for goal in goals[:3]]
        notes.draft("skill", "Adds a REST endpoint, with its tests", "Steps")
        assert notes.succeeded(goals[3], "done") == []


class TestKnowledge:
    def test_only_active_knowledge_is_found(self, here):
        notes.add("knowledge", "Sessions", "A token expires after an hour.")
        notes.draft("knowledge", "Tokens", "A token never expires.")
        notes.add("rule", "Rotate each token")
        answer = notes.query_knowledge("token expiry")
        assert "after an hour" in answer and answer.count("<note") == 1
        assert notes.query_knowledge("zeppelin").startswith("No ")

    def test_a_real_agent_queries_it_from_a_worktree_in_a_trial(self, project, here, tmp_path):
        project.repository()

        @flow
        def main():
            spec = notes.draft("knowledge", "Tokens", "A token expires after an hour.")
            call = {"tool": "query_knowledge", "args": {"query": "token"}}
            with notes.trial(add=[spec.id]), worktree():
                agent("claude", tools=[notes.query_knowledge])(script(call, {"text": "Done"}))

        with serve() as server:
            environ = isolated("claude", server, tmp_path / "agent").environ | {"SEGUE_HOME": str(tmp_path / "state")}
            with mock.patch.dict(os.environ, environ, clear=True):
                assert main.run().status == "completed"
            assert "after an hour" in str(server.requests[-1])


class TestTrials:
    def test_a_trial_swaps_notes_in_every_branch_and_learns_nothing(self, here):
        old, new = notes.add("rule", "Old").note, notes.draft("rule", "New", "")
        before = notes.listing()

        def task(name):
            notes.record("s", cause=name)
            notes.draft("rule", name, "")
            notes.count([old, new], won=True, key=name)
            assert notes.succeeded(f"Paint the fence {name}", "") == []
            return titles(notes.rules_for(""))

        @flow
        def main():
            with notes.trial(add=[new.id], drop=[old.id]):
                inside = parallel(task, ["red", "green", "blue"])
            return [*inside, titles(notes.rules_for(""))]

        assert (main(), notes.listing()) == ([["New"]] * 3 + [["Old"]], before)
        with pytest.raises(UsageError, match="no note 'typo'"), notes.trial(add=["typo"]):
            pass

    def test_it_is_an_input_of_the_steps(self, project):
        project.put({".segue/notes/rules/a.md": "A"})
        project.flow(
            "with notes.trial(drop=[]):\n    note(len(notes.rules_for('')))\ncrash()", "from segue import notes"
        )
        project.crash()
        project.edit("drop=[]", "drop=['rules/a']")
        project.resume()
        assert project.notes() == ["1", "0"]


def test_the_command(project):
    def say(*args, **options):
        done = project.segue("notes", *args, **options)
        return done.stdout + done.stderr

    assert "segue notes add" in say()
    say("add", "rule", "Be brief", "-", "--tag", "docs", input="No \x1b[31mfiller.")
    project.flow("notes.draft('rule', 'Pin versions', '')", "from segue import notes")
    project.run()
    assert say().split()[:2] == ["draft", "rules/pin-versions"]
    assert "No filler." in say("show", "brief")
    assert "Say which" in say("retire", "rules", expect=2)
    say("activate", "pin")
    say("retire", "brief")
    assert json.loads(say("search", "filler", "--json"))["status"] == "retired"
    assert "--yes" in say("delete", "brief", expect=2)
    say("delete", "brief", "--yes")
    assert [file.name for file in files_in(project.folder / ".segue")] == ["pin-versions.md"]
    project.put({".segue/notes/bad.md": "\n---"})
    assert "bad.md:2" in say(expect=1) and "bad.md:2" in say("show", "bad", expect=2)
