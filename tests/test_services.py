import json
import socket

import pytest
from support import alive, of_type

SERVER = """
import urllib.request
SERVE = [sys.executable, "-u", "-m", "http.server", "--bind", "127.0.0.1", "{port}"]

@step
def fetch(url):
    return urllib.request.urlopen(url).read().decode()
"""


def started(project):
    return [event["pid"] for event in of_type(project.events(), "process_started")]


@pytest.mark.parametrize(
    "ready",
    [
        "None",
        "'Serving HTTP'",
        "'http://127.0.0.1:{port}/a.txt'",
        "lambda port: fetch.__wrapped__(f'http://127.0.0.1:{port}')",
    ],
)
def test_it_starts_on_each_attempt_that_needs_it_with_the_same_port(project, ready):
    project.repository().flow(
        f"""
    with worktree(), service(SERVE, ready={ready}) as server:
        (cwd() / "a.txt").write_text("from the worktree")
        note(server.port); fetch(server.url); crash()
        return [fetch(server.url + "/a.txt")]
    """,
        SERVER,
    )
    project.crash()
    assert json.loads(project.resume().stdout) == json.loads(project.resume().stdout) == ["from the worktree"]
    assert (len(set(project.notes())), len(started(project))) == (1, 2)
    assert not any(map(alive, started(project)))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import sys; sys.exit('no database')", "exited with code 1 before it was ready\nno database"),
        ("import time; time.sleep(100)", "was not ready after 2 s"),
    ],
)
def test_one_that_does_not_come_up_says_why(project, code, message):
    project.flow(f"with service([sys.executable, '-c', {code!r}], timeout=2): note('inside')")
    project.run(expect=1)
    assert (message in project.state()["error"]["message"], project.notes()) == (True, [])
    assert not any(map(alive, started(project)))


def test_a_port_that_is_taken_on_resume_is_not_mistaken_for_the_service(project):
    project.flow(
        "with service(SERVE) as server:\n    note(server.port); step(lambda: 1)(); crash(); fetch(server.url)", SERVER
    )
    project.crash()
    project.resume("--dry-run")  # Waits for the guard.
    with socket.create_server(("127.0.0.1", int(project.notes()[0]))):
        assert "is in use" in project.resume(expect=1).stderr
    project.resume()


def test_async(project):
    project.repository().write(
        SERVER
        + """
from segue import aio

@aio.flow
async def main():
    async with aio.worktree() as tree, aio.service(SERVE) as server:
        await aio.sh([sys.executable, "-c", "open('b.txt', 'w').write('hi')"])
        await tree.merge(gate=[sys.executable, "-c", "open('b.txt')"])
        return await aio.step(fetch.__wrapped__)(server.url + "/b.txt")
"""
    )
    assert (project.run().stdout, project.read("b.txt")) == ("hi\n", "hi")
