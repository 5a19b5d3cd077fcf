"""The dashboard in a real browser."""

import json

import pytest
from playwright.sync_api import expect
from support import eventually, posix_only
from web.harness import play

MARKUP = '</script><img src=x onerror="window.ran=1"><script>window.ran=1</script><!--'
TALKER = """
from segue.agents.drivers.mock import StandIn

class Talker(StandIn):
    '''Says a few numbers each time that a file lets it.'''

    def respond(self, turn):
        for part in range(3):
            while not Path(f"go{part}").exists():
                turn.pause(0.02)
            for number in range(part * 5, part * 5 + 5):
                turn.observer.text(f"{number} ")
            note(f"said{part}")
        while not (advice := turn.observer.advice()):
            turn.pause(0.02)
        return advice

@flow
def main():
    def count():
        for part in range(3):
            while not Path(f"go{part}").exists():
                time.sleep(0.02)
            log(f"part {part}")

    spawn(count)
    return agent()("Count")

main.run(id="r", agent=Talker())
"""


def row(page, name):
    return page.get_by_role("treeitem").filter(has_text=name)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def status(page):
    return page.locator(".head .badge")


def test_empty_and_error_states_say_what_to_do(dashboard, page, project):
    page.goto(dashboard.url.partition("?")[0])
    expect(page.locator(".problem")).to_contain_text("Open the address that segue ui prints")
    page.goto(dashboard.url + "#/runs/nope")
    expect(page.locator(".problem")).to_contain_text("There is no run 'nope'")
    page.get_by_role("link", name="See all runs").click()
    expect(page.get_by_text("No runs yet")).to_be_visible()
    project.flow("raise ValueError('no such order')")
    project.run(expect=1)
    page.get_by_role("option").click()
    expect(page.locator(".callout")).to_contain_text("ValueError: no such order")


@pytest.mark.parametrize("exported", [False, True], ids=["served", "exported"])
def test_what_agents_say_stays_text(dashboard, page, project, exported):
    body = f"""
        said = agent()({MARKUP!r})
        log(said)
        report("# Title\\n\\n[link](javascript:ran=1) ![picture](picture.png)\\n\\n" + said)
        ask(said, bool, patch="+" + said + "\\u202e")
    """
    play(project, body, f"[Edit({{'b.html': {MARKUP!r}}}, {MARKUP!r})]")
    if exported:
        project.segue("export", "r", "--html", "-o", project.root / "r.html")
        dashboard.kill()
    page.goto((project.root / "r.html").as_uri() if exported else dashboard.url + "#/runs/r")

    def shows_as_text(selector):
        expect(page.locator(selector)).to_contain_text(MARKUP)
        assert page.locator("body img, body script, .prose a").count() == 0

    expect(page.locator(".asking .diff")).to_contain_text(MARKUP + "‹U+202E›")
    row(page, "onerror").first.click()
    for part in ("[data-label=prompt]", "[data-label=answer]", ".diff"):
        shows_as_text(f".panel {part}")
    for tab, part in {"Activity": ".feed", "Changes": ".fills .diff", "Report": ".prose"}.items():
        page.get_by_role("link", name=tab).click()
        shows_as_text(part)
    expect(page.locator(".prose h1")).to_have_text("Title")
    assert page.evaluate("window.ran") is None
    assert "TrustedHTML" in page.evaluate(
        "() => { try { document.body.innerHTML = 'x' } catch (e) { return e.message } }"
    )
    expect(button(page, "Approve")).to_be_enabled(enabled=not exported)


def test_nothing_of_what_is_to_be_approved_is_out_of_sight(dashboard, page, project):
    unseen, emoji = "\u200d\u2060\xad\u3164\U000e0041", "\u2764\ufe0f\u200d\U0001f525"
    command = f"echo {unseen} {emoji}" + "\n" * 100 + "echo last"
    project.flow(f"ask({'Run it?' + chr(10) + command!a}, bool, patch='')")
    project.run(expect=4)
    page.goto(dashboard.url + "#/runs/r")
    shown = page.locator(".asking pre")
    expect(shown).to_contain_text(f"echo ‹U+200D›‹U+2060›‹U+00AD›‹U+3164›‹U+E0041› {emoji}")
    box = shown.bounding_box()
    assert button(page, "Yes").bounding_box()["y"] >= box["y"] + box["height"]


def test_a_step_shows_the_worker_that_has_it(dashboard, page, project):
    remote = """
        from segue.core.branch import current
        from segue.core.steps import perform
        from segue.core.work import Work

        class Remote(Work):
            name, inputs = "compile", "{}"

            def run(self, live):
                for worker, state in ("ann", "working"), ("ann", "lost"), ("bob", "working"):
                    live.emit("worker", {"worker": worker, "state": state})
                live.emit("command_progress", {"text": "linking"})
                live.branch.pause(600)
    """
    project.flow("perform(Remote(), current('remote'))", remote)
    project.start("run", "flow.py", "--id", "r", "-q")
    page.goto(dashboard.url + "#/runs/r")
    expect(row(page, "linking").locator(".tag")).to_have_text("on bob")
    page.get_by_role("link", name="Activity").click()
    expect(page.locator(".feed")).to_contain_text("ann is lost")


def test_any_schema_is_a_form_and_open_questions_are_one(dashboard, page, project):
    types = """
        from typing import Literal
        from pydantic import BaseModel, Field

        class Person(BaseModel):
            name: str

        class Release(BaseModel):
            version: str = Field(pattern=r"^\\d")
            rollout: int = 10
            urgent: bool
            notify: list[Literal["mail", "chat"]]
            testers: list[Person]
            owner: Person | None
            labels: dict[str, int]

        def put(number):
            return ask("Describe it", Release).model_dump() if number else ask("Store?\\nWhy.", ["SQLite (recommended)", "Files"])
    """
    project.flow("return parallel(put, [0, 1])", types)
    project.run(expect=4)
    page.goto(dashboard.url + "#/runs/r")
    expect(page.locator("form.asking fieldset")).to_have_count(2)
    expect(page.get_by_role("radio", name="SQLite")).to_be_checked()
    page.get_by_label("Version").fill("next")
    page.get_by_role("radio", name="No", exact=True).check()
    page.get_by_role("checkbox", name="chat").check()
    button(page, "Add to Testers").click()
    page.get_by_label("Name").first.fill("Ada")
    page.get_by_label("Labels").fill('{"size": 3}')
    button(page, "Answer and resume").click()
    expect(page.get_by_role("alert")).to_contain_text("does not match")
    page.get_by_label("Version").fill("2.4")
    button(page, "Answer and resume").click()
    expect(status(page)).to_have_text("Completed")
    release = {"version": "2.4", "rollout": 10, "urgent": False, "notify": ["chat"], "testers": [{"name": "Ada"}]}
    assert project.state()["result"] == ["SQLite (recommended)", release | {"owner": None, "labels": {"size": 3}}]


def test_the_second_person_to_answer_is_told(dashboard, page, project):
    project.flow("return ask('Ship it?', bool, patch='+x')")
    project.run(expect=4)
    page.goto(dashboard.url + "#/runs/r")

    def after_another(route):
        project.segue("answer", "r", "no")
        route.continue_()

    page.route("**/answer*", after_another)
    button(page, "Approve").click()
    expect(page.locator(".toasts")).to_contain_text("the first one counts: false")
    expect(page.locator(".callout")).to_contain_text("It has its answers")
    assert project.resume().stdout == "false\n"


def test_after_a_break_nothing_is_lost_or_doubled_and_the_agent_can_be_told(dashboard, page, project):
    def numbers(count):
        return " ".join(map(str, range(count)))

    project.write(TALKER)
    project.put({"go0": ""})
    running = project.start("flow.py", program=[])
    page.goto(dashboard.url + "#/runs/r")
    row(page, "Count").filter(has_text="0 1").click()
    streamed, logs = page.locator("[data-label=text] pre"), page.locator(".feed p", has_text="part")
    expect(streamed).to_have_text(numbers(5))
    page.get_by_role("link", name="Activity").click()
    expect(logs).to_have_text(["part 0"])

    dashboard.kill()
    expect(page.locator(".health")).to_have_text("Reconnecting")
    project.put({"go1": ""})
    eventually(lambda: project.noted("said1"))
    dashboard.start()
    expect(page.locator(".health")).to_have_text("Live")
    project.put({"go2": ""})
    expect(streamed).to_have_text(numbers(15))
    expect(logs).to_have_text(["part 2", "part 1", "part 0"])

    page.get_by_label("Tell the agent").fill("That will do")
    button(page, "Send").click()
    expect(status(page)).to_have_text("Completed")
    assert running.wait() == 0 and "That will do" in project.state()["result"]


def test_a_page_outlasts_a_restart_and_nothing_that_it_sends_or_stores_does(dashboard, page):
    sent = []
    page.on("request", lambda request: sent.append(f"{request.url} {request.headers}"))
    page.goto(dashboard.url)
    expect(page.locator(".health")).to_have_text("Live")
    page.get_by_role("link", name="Notes").click()
    with dashboard.request("/api/runs") as response:
        key = response.headers["segue-key"]

    dashboard.kill()
    expect(page.locator(".health")).to_have_text("Reconnecting")
    seen = f"{sent} {page.context.storage_state()} {page.evaluate('({...sessionStorage})')}"
    assert dashboard.token in seen and key not in seen
    assert dashboard.start().token not in seen
    expect(page.locator(".health")).to_have_text("Live")
    page.go_back()
    expect(page).to_have_url(dashboard.url)
    page.reload()
    expect(page.locator(".health")).to_have_text("Live")

    dashboard.kill()
    dashboard.start("--new-token")
    expect(page.locator(".health")).to_have_text("No access")


def test_a_long_run_by_keyboard_draws_only_what_is_in_sight(dashboard, page, project):
    project.flow(
        "with phase('All'):\n    for number in range(3000):\n        work(number)",
        "@step\ndef work(n):\n    return n\n",
    )
    project.run("-q")
    page.goto(dashboard.url)
    expect(page.get_by_role("option")).to_have_count(1)
    page.get_by_role("listbox").press("Enter")
    expect(row(page, "All")).to_have_attribute("data-status", "completed")
    page.get_by_role("tree").press("End")
    expect(page.locator("#cursor")).to_be_in_viewport()
    page.keyboard.press("ArrowUp")
    page.keyboard.press("Enter")
    expect(page.locator("[data-label=result] pre")).to_have_text("2998")
    assert page.get_by_role("treeitem").count() < 100
    page.keyboard.press("Escape")
    expect(page.locator(".panel")).to_be_hidden()
    page.keyboard.press("Home")
    expect(page.locator("#cursor")).to_contain_text("All")
    page.keyboard.press("ArrowLeft")
    expect(page.get_by_role("treeitem")).to_have_count(1)
    page.keyboard.press("/")
    page.keyboard.type("nothing")
    expect(page.get_by_text("No step matches")).to_be_visible()


def test_a_rerun_is_previewed_and_a_limit_can_be_raised(dashboard, page, project):
    project.flow("for word in 'abc':\n    agent('mock')(f'Say {word}')")
    project.run("--max-turns", 2, expect=4)
    page.goto(dashboard.url + "#/runs/r")
    expect(page.get_by_role("progressbar", name="Turn budget")).to_have_attribute("aria-valuenow", "100")
    button(page, "Resume…").click()
    page.get_by_label("A new one, in turns").fill("10")
    button(page, "Resume").click()
    expect(status(page)).to_have_text("Completed")

    row(page, "Say c").click()
    button(page, "Rerun from here…").click()
    expect(page.get_by_role("dialog")).to_contain_text("1 finished step would be dropped")
    assert project.state()["attempts"] == 2
    button(page, "Drop that work and resume").click()
    expect(row(page, "Say").locator(".tag")).to_have_text(["Reused", "Reused", "Retired"])
    expect(status(page)).to_have_text("Completed")
    row(page, "Say c").last.click()
    expect(page.locator(".panel")).to_contain_text("it was chosen to run again")


@posix_only
def test_a_graph_at_phone_width(dashboard, page, project):
    nodes = [{"id": "lint", "run": "true"}, {"id": "test", "run": "echo red; false"}]
    nodes += [{"id": "ship", "run": "true", "needs": ["lint", "test"]}]
    project.put({"checks.json": json.dumps({"nodes": nodes})})
    project.segue("run", "checks.json", "--id", "r", expect=1)
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(dashboard.url + "#/runs/r")
    page.get_by_role("link", name="Graph").click()
    expect(page.locator(".drawing > svg path")).to_have_count(2)
    expect(page.locator(".node[data-status=skipped]")).to_contain_text("ship")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator(".node[data-status=failed]").click()
    expect(page.locator(".panel [data-label=error]")).to_contain_text("red")
    page.get_by_role("navigation", name="Its steps").get_by_role("link").press("Enter")
    expect(page.locator(".panel [data-label=output]")).to_contain_text("red")
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Close the step")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".graphs")).to_be_focused()


def test_two_evals_are_compared(dashboard, page, project):
    page.goto(dashboard.url + "#/evals")
    expect(page.get_by_text("No evals yet")).to_be_visible()
    cases = [{"name": name, "flow": "flow.py", "expect": [{"exists": name}]} for name in ("a.txt", "made")]
    project.put({"suite.json": json.dumps({"cases": cases})})
    for label, command in {"main": "echo > made", "worse": "echo"}.items():
        project.flow(f"sh({command!r})")
        project.segue("eval", "--suite", "suite.json", "--label", label, expect=None)
    page.reload()
    first = page.locator("tbody tr").first
    expect(first).to_contain_text("Regressed")
    expect(first).to_contain_text("made")
    page.get_by_label("Before").select_option("worse")
    expect(page.locator("tbody .badge")).to_have_text(["Same", "Same"])
    page.get_by_label("After").select_option("main")
    expect(first).to_contain_text("Improved")


def test_a_draft_is_activated_and_then_retired(dashboard, page, project):
    project.flow("from segue import notes\nnotes.draft('rule', 'Store times in UTC', 'Convert **only** to show.')")
    project.run()
    page.goto(dashboard.url + "#/notes")
    button(page, "Activate").click()
    expect(status(page)).to_have_text("Active")
    assert "only" in project.read(".segue/notes/rules/store-times-in-utc.md")
    button(page, "Retire").click()
    expect(status(page)).to_have_text("Retired")
