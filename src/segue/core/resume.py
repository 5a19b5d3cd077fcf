"""Sets replay up from what the journal holds and what the user asked for."""

from __future__ import annotations

import os
from dataclasses import asdict
from typing import TYPE_CHECKING

from segue.core import questions, source
from segue.core.consent import Consent, Edits, Grant
from segue.core.journal import Journal, RunRow
from segue.core.recording import Recording
from segue.core.replay import Replay

if TYPE_CHECKING:
    from segue.core.attempt import Attempt


def first_replay(
    attempt: Attempt, journal: Journal, run: RunRow, arguments: list[str], file: str | None, settings: str
) -> Replay:
    """For a new attempt, whose `arguments` differ from the last one's and whose flow is in `file`."""
    options, setup = attempt.options, attempt.setup
    recording = Recording.load(journal, run, options.retry_failed)
    changed = [path for path, hash in setup.get("sources", {}).items() if source.remember(path) != hash]
    changed += [file] if file and file != setup.get("file") else []
    changed += ["your settings"] if settings != setup.get("settings", settings) else []
    grant = Grant() if changed or arguments else Grant(**setup.get("grant", {}))

    # An edit counts until the run has taken it, however many attempts stop short of that.
    earlier = Edits(**setup.get("edits", {}))
    names = {os.path.relpath(path, attempt.cwd) if path.startswith(str(attempt.cwd)) else path for path in changed}
    edits = Edits(sorted({*earlier.files, *names}), sorted({*earlier.arguments, *arguments}))

    redo = None if options.from_step is None else recording.find(options.from_step)
    if not redo and (forked_at := recording.by_id.get(setup.get("forked_at", 0))):
        redo = forked_at if recording.by_key.get(forked_at.key) is forked_at else None
    flags = (["--retry-failed"] if options.retry_failed else []) + (["--from", str(redo.id)] if redo else [])
    files = "rewind" if options.rewind else "keep" if options.keep_files else ""
    # Choosing a step to run again is consent for what follows it, but not for what an edit would cost.
    if options.yes or options.keep_done or files or (redo and not (edits.files or edits.arguments)):
        kept = attempt.first_seq if options.keep_done else 0 if options.yes else grant.kept_through
        grant = Grant(attempt.first_seq, kept, files or grant.files)
    if redo:
        redo.node.touch(attempt.first_seq << 64)  # So that `--keep-done` does not keep its branch.
    setup |= {"grant": asdict(grant), "edits": {} if grant.through else asdict(edits)}
    consent = Consent(recording, grant, edits, flags, preview=attempt.dry_run)
    return Replay(recording, consent, _pinned(recording, journal, run), redo.id if redo else 0)


def replay_again(attempt: Attempt) -> Replay:
    """For a restart within an attempt."""
    earlier = attempt.replay
    recording = Recording.load(attempt.journal, attempt.run, attempt.options.retry_failed)
    consent = earlier.consent.renewed(recording) if earlier else Consent(recording, Grant(), Edits(), [], False)
    return Replay(recording, consent, _pinned(recording, attempt.journal, attempt.run), earlier.redo if earlier else 0)


def _pinned(recording: Recording, journal: Journal, run: RunRow) -> set[int]:
    """An answer was given to what the fresh steps read then, so they are not read again to deliver it."""
    answered, pinned = questions.answered(journal, run).keys(), set[int]()
    for record in recording.by_key.values() if answered else ():
        saved = record.checkpoint or {}
        if record.form == "open" and answered & saved.get("questions", {}).values():
            pinned.update(saved.get("fresh", ()))
    return pinned
