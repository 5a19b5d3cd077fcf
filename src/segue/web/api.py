"""The JSON that the pages read and post. Each method is one route, and its parameters are the request's fields."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, validate_call
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from segue import evals, notes
from segue.control import launching, steering
from segue.core import home
from segue.core.errors import UsageError
from segue.web import activity, graphs, markdown, steps
from segue.web.attendance import Attendance
from segue.web.project import Project
from segue.web.timeline import Json
from segue.web.views import described_plan

Number = Annotated[int, Field(ge=0, lt=2**32)]
Count = Annotated[int, Field(ge=0, le=500)]
Flag = Annotated[str, Field(pattern="^(agent|auto|yes|rewind|keep_files|keep_done|retry_failed|from_step|max_[a-z]+)$")]
Flags = dict[Flag, str | bool | int | float | None]
_MOST_NOTES = 200


class Api:
    def __init__(self, project: Project, attendance: Attendance) -> None:
        self._project, self._journal, self._attendance = project, project.journal, attendance

    def routes(self) -> list[Route]:
        reading: dict[str, Callable[..., Json]] = {
            "project": self.project,
            "runs": self.runs,
            "runs/{run}": self.overview,
            "runs/{run}/rows": self.rows,
            "runs/{run}/graphs": self.graphs,
            "runs/{run}/activity": self.activity,
            "runs/{run}/reports": self.reports,
            "runs/{run}/changes": self.changes,
            "runs/{run}/steps/{step}": self.step,
            "runs/{run}/steps/{step}/changes": self.changes,
            "notes": self.notes,
            "evals": self.evals,
            "evals/comparison": self.comparison,
        }
        acting: dict[str, Callable[..., Json]] = {
            "runs": self.start,
            "runs/{run}/answer": self.answer,
            "runs/{run}/stop": self.stop,
            "runs/{run}/preview": self.preview,
            "runs/{run}/resume": self.resume,
            "runs/{run}/steps/{step}/tell": self.tell,
            "notes": self.curate,
        }
        methods = {"GET": reading, "POST": acting}
        return [_route(method, *each) for method, table in methods.items() for each in table.items()]

    # Reading

    def project(self) -> Json:
        return {"name": home.project_root(Path.cwd()).name}

    def runs(self, start: Number = 0, count: Count = 50, search: str = "") -> Json:
        return self._project.listing(start, count, search)

    def overview(self, run: str, attempt: Number | None = None) -> Json:
        with self._project.view(run) as view:
            return view.overview(attempt)

    def rows(
        self,
        run: str,
        start: Number | Literal["end"] = 0,
        count: Count = 100,
        attempt: Number | None = None,
        folded: Annotated[str, Field(pattern=r"^[0-9]{0,10}(,[0-9]{1,10})*$")] = "",
        only: Literal["", "running", "turns", "trouble"] = "",
        search: str = "",
    ) -> Json:
        with self._project.view(run) as view:
            return view.rows(start, count, attempt, {int(id) for id in folded.split(",") if id}, only, search)

    def graphs(self, run: str, attempt: Number | None = None) -> Json:
        with self._project.view(run) as view:
            return {"graphs": graphs.graphs(view.timeline(attempt))}

    def activity(self, run: str, after: Number = 0, before: Number | None = None) -> Json:
        with self._project.view(run) as view:
            return activity.activity(view.records, after, before)

    def reports(self, run: str) -> Json:
        with self._project.view(run) as view:
            return view.reports()

    def step(self, run: str, step: Number, after: Number = 0) -> Json:
        with self._project.view(run) as view:
            return steps.step(view, step, after)

    def changes(self, run: str, step: Number | None = None) -> Json:
        changes = self._project.changes(run)  # Apart from the views, which git must not hold up.
        return changes.of_run() if step is None else changes.of_step(step)

    def notes(self, search: str = "") -> Json:
        found = notes.search(search, limit=_MOST_NOTES) if search.strip() else notes.listing()
        shown = [
            each.to_json() | {"tree": markdown.parse(each.note.body), "awaits": each.awaits_person}
            for each in found[:_MOST_NOTES]
        ]
        return {"notes": shown, "total": len(found), "problems": notes.problems()}

    def evals(self) -> Json:
        return {"labels": evals.labels()}

    def comparison(self, before: str, after: str) -> Json:
        """With each way that a case failed, in the later one."""
        later = evals.summary(after)
        failures = {
            name: list(dict.fromkeys(each for sample in case["samples"] for each in sample["failures"]))
            for name, case in later["cases"].items()
        }
        return evals.compare(before, later) | {"failures": failures}

    # Acting

    def start(self, goal: str, flags: Flags) -> Json:
        self._attendance.note(id := home.new_run_id("build"))  # It may ask before its page has opened.
        launching.start(launching.Goal(goal), flags=flags | {"id": id})
        steering.within(5, lambda: self._journal.last_seq(self._journal.run(id)))  # So that there is a page to show.
        return {"id": id}

    def answer(self, run: str, question: str, value: Any) -> Json:
        steering.answer(self._journal, self._journal.run(run), question, value, by_person=True)
        return {}

    def stop(self, run: str) -> Json:
        return {"stopping": steering.stop(self._journal, self._journal.run(run))}

    def preview(self, run: str, flags: Flags) -> Json:
        steering.ends_within(self._journal, self._journal.run(run), 5)  # Its last owner may still be tidying up.
        return described_plan(launching.preview(self._journal, self._journal.run(run), **flags))

    def resume(self, run: str, flags: Flags) -> Json:
        launching.resume(self._journal, self._journal.run(run), **flags)
        return {}

    def tell(self, run: str, step: Number, text: str) -> Json:
        return {"fate": steering.tell(self._journal, self._journal.run(run), step, text)}

    def curate(self, id: str, action: Literal["activate", "retire"]) -> Json:
        return (notes.activate if action == "activate" else notes.retire)(id).to_json()


def _route(method: str, path: str, function: Callable[..., Json]) -> Route:
    checked = validate_call(function)

    def respond(fields: dict[str, Any]) -> Response:
        try:
            # Escaped to ASCII, as a text may hold half of a surrogate pair.
            return Response(json.dumps(checked(**fields)), media_type="application/json")
        except ValidationError as error:
            problem = error.errors()[0]
            raise UsageError(f"`{problem['loc'][0]}` in this request is wrong: {problem['msg']}.") from None

    async def endpoint(request: Request) -> Response:
        fields = _object(await request.body()) if method == "POST" else dict(request.query_params)
        return await run_in_threadpool(respond, fields | request.path_params)

    return Route(f"/api/{path}", endpoint, methods=[method])


def _object(body: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise UsageError("The request's body must be a JSON object.")
    return fields
