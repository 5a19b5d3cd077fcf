"""A run as one HTML file: the dashboard's own pages, with every answer that they could ask the server for."""

from __future__ import annotations

import base64
import html
import json
import re
import secrets
from pathlib import Path

from segue.core.journal import Journal, RunRow
from segue.web import activity, graphs, steps
from segue.web.changes import Changes
from segue.web.safety import NOTHING_ELSE
from segue.web.timeline import FILTERS, Json
from segue.web.views import RunView

_STATIC = Path(__file__).with_name("static")


def page(journal: Journal, run: RunRow) -> str:
    nonce = secrets.token_urlsafe(18)
    policy = f"script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; {NOTHING_ELSE}"
    # With no `<` in it, nothing in the data can end its element.
    data = json.dumps({"run": run.id, "answers": _answers(journal, run)}, separators=(",", ":")).replace("<", r"\u003c")
    before, linked, after = re.split(r"<!-- /?linked -->", _read("index.html"))
    styles = "".join(map(_read, re.findall(r'href="(.+\.css)"', linked)))
    return f"""{before}<meta http-equiv="Content-Security-Policy" content="{html.escape(policy)}">
<style nonce="{nonce}">{styles}</style>
<script type="application/json" id="exported">{data}</script>
<script type="importmap" nonce="{nonce}">{json.dumps({"imports": _modules()})}</script>
<script type="module" nonce="{nonce}">import "segue/main.js";</script>{after}"""


def _answers(journal: Journal, run: RunRow) -> Json:
    view, changes, base = RunView(journal, run), Changes(journal, run), f"runs/{run.id}"
    view.catch_up(run)
    answers = {
        "project": {"name": Path(run.setup.get("cwd", "")).name},
        f"{base}/activity": activity.activity(view.records, size=-1),
        f"{base}/reports": view.reports(),
        f"{base}/changes": changes.of_run(),
    }
    for attempt in range(1, view.timeline().attempt + 1):
        timeline, rows = view.timeline(attempt), view.rows(attempt=attempt)["rows"]
        picked = {only: [span.start["seq"] for span, _ in timeline.outline(only=only)] for only in FILTERS}
        answers[f"{base}/rows@{attempt}"] = {"rows": rows, "picked": picked}
        answers[f"{base}/graphs@{attempt}"] = {"graphs": graphs.graphs(timeline)}
        answers[f"{base}@{attempt}"] = answers[base] = view.overview(attempt)
        for id, span in timeline.spans.items():
            answers[f"{base}/steps/{id}"] = steps.step(view, id)
            if span.step_id == id:
                answers[f"{base}/steps/{id}/changes"] = changes.of_step(id)
    return answers


def _modules() -> dict[str, str]:
    """Each as a data address. Those cannot import by a relative path, so all go by a name."""
    sources = {file.name: _read(f"js/{file.name}") for file in (_STATIC / "js").glob("*.js")}
    sources["api.js"] = sources.pop("exported.js")
    return {
        f"segue/{name}": "data:text/javascript;base64,"
        + base64.b64encode(source.replace('from "./', 'from "segue/').encode()).decode()
        for name, source in sorted(sources.items())
    }


def _read(name: str) -> str:
    return (_STATIC / name).read_text("utf-8")
