"""The real dashboard, in a process of its own."""

import http.client
import json
from urllib.parse import parse_qs, urlsplit

AGENT = """
from segue.testing import Edit, ScriptedAgent, Tries

def play(replies, **options):
    if __name__ == "__main__":
        main.run(id="r", agent=ScriptedAgent(replies, Usage(100, 20, usd=0.25)), **options)
"""


class Dashboard:
    def __init__(self, project):
        self.project = project

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """The runs that it started would outlive it."""
        self.kill()
        for run in map(json.loads, self.project.segue("ls", "--json").stdout.splitlines()):
            if run["status"] == "running":
                self.project.segue("stop", run["id"])

    def start(self, *flags):
        self.process = self.project.start("ui", *flags)
        self.url = self.process.stdout.readline().strip()
        assert self.url, self.process.stderr.read()
        parts = urlsplit(self.url)
        self.port, [self.token] = parts.port, parse_qs(parts.query)["token"]
        return self

    def kill(self):
        self.process.kill()
        assert "Traceback" not in (said := self.process.stderr.read()), said
        self.process.wait()

    def request(self, path, body=None, **headers):
        """A header of None is left out."""
        headers = {"Authorization": f"Bearer {self.token}"} | {k.replace("_", "-"): v for k, v in headers.items()}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        sent = {name: value for name, value in (headers | {"Connection": "close"}).items() if value is not None}
        connection.request("GET" if body is None else "POST", path, data, sent)
        return connection.getresponse()

    def api(self, path, body=None, expect=200):
        with self.request(f"/api/{path}", body) as response:
            answer = json.load(response)
        assert response.status == expect, answer
        return answer

    def step(self, name, nth=-1):
        row = [row for row in self.api("runs/r/rows")["rows"] if row["name"] == name][nth]
        return self.api(f"runs/r/steps/{row['id']}")


def play(project, body, replies, options=""):
    """Run a flow as `r`, with a scripted agent."""
    project.flow(body, AGENT)
    project.put({"flow.py": f"{project.read('flow.py')}\nplay({replies}, {options})\n"})
    project.segue("flow.py", program=[])
