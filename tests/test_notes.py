"""Notes, on real files, SQLite and git."""

import json
import os

import pytest
from support import of_type, posix_only

from segue import UsageError, agent, flow, notes
from segue.agents.driver import ToolCall
from segue.agents.policy import Policy
from segue.extend import project as where
from segue.testing import ScriptedAgent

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
            ("bad.md", "---\ntitle: é\nkind: \x01\n---\nport", "bad.md:3: Remove the control"),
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
