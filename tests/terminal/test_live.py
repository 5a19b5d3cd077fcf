import io
import re
import sys
import threading

import pytest
from terminal.script import Script, plan

from segue.core.errors import UsageError
from segue.terminal.live import LiveView

pytest.importorskip("termios")

from terminal.emulator import Terminal

SPINNING = re.compile("[⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏]")


class Watched:
    """A script whose events go to a live view. It takes any answer but `bad`."""

    def __init__(self, terminal):
        self.script = Script()
        self.answers = []
        self.detached = []
        self.view = LiveView(terminal.output, answer=self._answer, detach=lambda: self.detached.append(True))
        self._sent = 0

    def _answer(self, question_id, text):
        if text == "bad":
            raise UsageError("That does not fit.")
        self.answers.append((question_id, text))
        self.view({"type": "question_closed", "question_id": question_id, "answer": text})

    def send(self):
        for event in self.script.events[self._sent :]:
            self._sent += 1
            self.view(event)


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm-256color")
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    terminal = Terminal()
    monkeypatch.setattr(sys, "stdin", terminal.input)
    yield terminal
    terminal.close()


@pytest.fixture
def run(terminal):
    run = Watched(terminal)
    yield run
    run.view.close()
    assert "segue-view" not in [thread.name for thread in threading.enumerate()]


def prompted(terminal, times=1):
    return terminal.until(lambda: terminal.text.count("  ›") == times)


def test_finished_turns_stay_and_the_frame_goes(terminal, run):
    turn = run.script.start_turn("Fix it\n[red]please[/red]")
    run.script.emit("agent_progress", turn, kind="text", text="Thinking it over")
    run.send()
    assert SPINNING.search(terminal.until("Thinking it over"))
    run.script.emit("correction", turn, attempt=1, errors=["too vague"], answer="hm")
    run.script.done(turn, answer="Fixed\x1b]0;title\x07." + "x" * 10_000_000)
    run.script.emit("log", level="warning", message="mind the gap")
    run.script.finish()
    run.send()
    text = terminal.until("segue show r1")
    for part in ("│ [red]please[/red]", "correction │ too vague", "answer │ Fixed.", "mind the gap"):
        assert text.count(part) == 1
    assert "Thinking it over" not in text
    assert not SPINNING.search(text)
    assert "title" not in terminal.raw


def test_the_frame_follows_a_resize(terminal, run):
    for number in range(50):
        run.script.start_turn(f"A turn with quite a long name, which is number {number}")
    run.send()
    terminal.until("number 15")
    terminal.resize(40, 12)
    terminal.until(lambda: len(lines := terminal.text.splitlines()) < 12 and max(map(len, lines)) < 40)


def test_a_print_lands_above_the_frame(terminal, run, monkeypatch):
    monkeypatch.setattr(sys, "stdout", terminal.output)
    run.send()
    terminal.until("fix_tests")
    print("from", "the flow")
    terminal.until(lambda: re.fullmatch(r"from the flow\n\n. fix_tests.*\n  0 ran", terminal.text))
    print("no newline", end="")
    run.view.close()
    terminal.until(lambda: terminal.text == "from the flow\nno newline")
    assert sys.stdout is terminal.output


def test_a_print_to_a_pipe_is_left_alone(run, monkeypatch):
    monkeypatch.setattr(sys, "stdout", piped := io.StringIO())
    run.send()
    print("data")
    assert piped.getvalue() == "data\n"


def test_prose_wraps_between_words_and_a_command_to_approve_does_not(terminal, run):
    terminal.resize(60, 24)
    prose, command = "Which of these databases should the migration be tried against first of all?", "echo word " * 9
    run.script.question("q1", f"{prose}\n{command}end", {"type": "boolean"}, approval=True)
    run.send()
    lines = prompted(terminal).splitlines()
    assert "? Which of these databases should the migration be tried" in lines
    assert "against first of all?" in lines
    assert f"  {command}end" in lines


def test_no_color_is_respected(terminal, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    run = Watched(terminal)
    run.script.turn("Fix it", "done")
    run.script.finish()
    run.send()
    run.view.close()
    terminal.until("segue show r1")
    assert set(re.findall(r"\x1b\[([\d;]*)m", terminal.raw)) <= {"0", "1", "2"}


def test_questions_take_turns_and_ask_again_until_the_answer_fits(terminal, run):
    run.script.question("q1", "Where to?", {"enum": ["staging", "prod"]}, default="staging", deadline=2e9)
    run.script.question("q2", "Go on?", {"type": "boolean"}, plan=plan())
    run.send()
    text = prompted(terminal)
    assert "2  prod" in text
    assert "the answer will be: staging" in " ".join(text.split())
    assert "Go on?" not in text
    terminal.type("prod\x1b[D\n")
    assert "Arrow" in prompted(terminal, 2)
    terminal.type("bad\n")
    assert "That does not fit." in prompted(terminal, 3)
    terminal.type("2\n")
    assert all(part in prompted(terminal, 4) for part in ("+be kind", "Go on?", "y or n"))
    terminal.type("y\n")
    terminal.until(lambda: SPINNING.search(terminal.text))
    assert run.answers == [("q1", "2"), ("q2", "y")]


def test_text_typed_too_early_is_no_answer(terminal, run):
    terminal.type("yes\nhalf")
    terminal.until("half")
    run.script.question("q1", "Ship it?")
    run.send()
    prompted(terminal)
    terminal.type("no\n")
    terminal.until(lambda: run.answers)
    assert run.answers == [("q1", "no")]


def test_a_question_closed_elsewhere_gives_stdin_back(terminal, run):
    run.script.question("q1", "Ship it?")
    run.send()
    prompted(terminal)
    run.script.emit("question_closed", question_id="q1", answer="from afar")
    run.send()
    terminal.until("answered │ from afar")
    terminal.type("for the shell\n")
    assert terminal.input.readline() == "for the shell\n"
    assert not run.answers


def test_the_end_of_stdin_detaches(terminal, run):
    question = run.script.question("q1", "Ship it?")
    run.send()
    prompted(terminal)
    terminal.type("\x04")
    terminal.until(lambda: run.detached)
    run.script.finish("waiting", questions=[question])
    run.send()
    terminal.until("segue answer r1 VALUE --resume")
    assert not run.answers


def test_enter_takes_the_default_if_there_is_one(terminal, run):
    run.script.question("q1", "Where to?", default="staging")
    run.script.question("q2", "Why?")
    run.send()
    for times in (1, 2):
        prompted(terminal, times)
        terminal.type("\n")
    prompted(terminal, 3)
    assert run.answers == [("q1", "staging")]


def test_input_shows_its_prompt_and_points_to_ask(terminal, run):
    run.send()
    typed = []
    thread = threading.Thread(target=lambda: typed.append(input("Name? ")), daemon=True)
    thread.start()
    text = terminal.until("Name?")
    assert "`ask`" in text
    assert not SPINNING.search(text)
    terminal.type("Ada\n")
    thread.join()
    assert typed == ["Ada"]
