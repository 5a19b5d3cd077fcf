"""One build from its goal to its approved diff, all in the browser, on the real Claude Code."""

import threading

from building import CALC, QUESTION, brain_for, plan, python_files, steps_to_write, study, task
from playwright.sync_api import expect
from support import posix_only
from web.harness import Dashboard

from segue.testing import isolated, serve

FILES = python_files("halve", "x / 2", "(3) == 1.5")
NAMING = {
    "question": "What should it be called?",
    "options": [{"answer": "halve", "reason": "It is a verb."}, {"answer": "half", "reason": "It is short."}],
    "sources": [],
}
JOB = {
    "Study the goal": [{"json": study(complexity=8, questions=[QUESTION, NAMING])}],
    "Write the plan": [{"json": plan(task("halve", *FILES))}],
    "Add halve\n": [{"shell": "python -c 'print(6 * 7)'"}, *steps_to_write(FILES, "claude")],
    "Review the change": [{"json": {"findings": []}}],
}


@posix_only
def test_questions_an_approval_a_stop_a_resume_a_restart_and_the_diff(page, project):
    usual, reviewing = brain_for(JOB), threading.Event()

    def brain(request):
        step = usual(request)
        if step is JOB["Review the change"][0] and not reviewing.is_set():
            reviewing.set()
            return {"sleep": 300, "text": "Too late."}
        return step

    def click(name):
        page.get_by_role("button", name=name, exact=True).click()

    status, health = page.locator(".head .badge"), page.locator(".health")
    with serve(brain=brain) as model, Dashboard(project.repository(CALC)) as dashboard:
        project.env = isolated("claude", model, project.root / "home").environ
        page.goto(dashboard.start("--port", 0).url)
        click("New goal")
        page.get_by_role("textbox", name="Goal").fill("Let it halve numbers")
        page.get_by_label("Agent").fill("claude")
        click("Start")

        expect(page.locator("form.asking fieldset")).to_have_count(2)
        expect(page.locator("form.asking")).to_contain_text("It is exact.")
        page.get_by_role("radio", name="1.5").check()
        click("Send answers")

        expect(page.get_by_role("group", name="Let the agent use Bash?")).to_contain_text("print(6 * 7)")
        page.get_by_role("link", name="Tasks").click()
        expect(page.get_by_role("region", name="Working")).to_contain_text("Add halve")
        click("Allow once")
        expect(page.get_by_role("region", name="Done", exact=True)).to_contain_text("Add halve")

        assert reviewing.wait(120)
        click("Stop")
        expect(status).to_have_text("Stopped")
        click("Resume…")
        expect(page.get_by_role("dialog")).to_contain_text("No finished work would be dropped")
        click("Resume")
        expect(page.locator(".attempts")).to_contain_text("Attempt 2 of 2")

        dashboard.kill()
        expect(health).to_have_text("Reconnecting")
        dashboard.start()
        expect(health).to_have_text("Live")

        expect(page.get_by_role("group", name="Apply this to your checkout?")).to_contain_text("+    return x / 2")
        assert project.git("status", "--porcelain") == ""
        click("Approve")
        expect(status).to_have_text("Completed")
        page.get_by_role("link", name="Report").click()
        expect(page.locator(".prose").first).to_contain_text("Add halve")
        page.get_by_role("link", name="Activity").click()
        expect(page.locator(".feed li", has_text="Answered").locator("p", has_text="once")).to_have_count(1)

    assert project.read("halve.py") == FILES["halve.py"]
    said = [text for request in model.requests for _, text in request.history]
    assert "42" in map(str.strip, said) and any("What should halving 3 give? 1.5" in text for text in said)
