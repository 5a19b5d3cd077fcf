"""Why a step ran in a later attempt, where an earlier one had run it already."""

from __future__ import annotations

from collections import defaultdict

from segue.core.explain import compare, input_lines
from segue.core.recording import Node, Record, Recording
from segue.web.records import Records
from segue.web.timeline import Json


class Reruns:
    """Those of one attempt."""

    def __init__(self, records: Records, recording: Recording, attempt: int) -> None:
        self._records, self._recording = records, recording
        first, last = records.bounds(attempt)
        replayed = records.select("json_extract(data, '$.step_id')", "data LIKE '%\"reused\":%'", first, last)
        reused = {id for (id,) in replayed}
        self._displaced: dict[Node, list[Record]] = defaultdict(list)
        """What stood when the attempt began, and was not reused."""
        for id, record in recording.by_id.items():
            gone = min(recording.heirs.get(id, last), records.retirements.get(id, {}).get("seq", last))
            if id < first <= gone and id not in reused:
                self._displaced[record.node].append(record)

    def why(self, step_id: int) -> Json | None:
        new = self._recording.by_id.get(step_id)
        rivals = [each for each in self._displaced.get(new.node, ()) if each.kind == new.kind] if new else []
        if not (new and rivals):
            return None
        old = max(rivals, key=lambda each: self._likeness(each, new))
        if not any(self._likeness(old, new)):
            return None
        changed, diff = compare(*(input_lines(each.inputs, self._recording.sources.get) for each in (old, new)))
        return {"earlier": old.id, "why": self._reason(old, new, changed), "diff": "\n".join(diff)}

    def _likeness(self, old: Record, new: Record) -> tuple[bool, ...]:
        """The surest sign first."""
        (old_place, old_inputs, *_), (place, inputs, *_) = (f"{each.key}.".split(".") for each in (old, new))
        in_its_place = old_place == place and old.id in self._records.retirements
        return old.key == new.key, old_inputs == inputs, in_its_place, old.name == new.name

    def _reason(self, old: Record, new: Record, changed: list[str]) -> str:
        retirement = self._records.retirements.get(old.id)
        if old.key != new.key and changed:
            return f"Its {' and '.join(changed)} changed."
        if old.key != new.key:
            return "The steps before it changed." + (f" ({retirement['why']})" if retirement else "")
        if not old.finished:
            return "It had not finished." if old.form == "open" else "It had failed."
        if retirement:
            return f"It was retired. ({retirement['why']})"
        return "It only reads, and it is `fresh`, was chosen to run again, or the files had changed."
