"""What every part of one build knows."""

from __future__ import annotations

from dataclasses import dataclass, field

from segue import Worktree, notes, sh
from segue.building.checks import Baseline
from segue.building.settings import Settings
from segue.extend import recorded, spending
from segue.patterns import paragraphs


@dataclass
class Job:
    goal: str
    tree: Worktree
    """The worktree that the tasks merge into."""
    base: str
    settings: Settings
    baseline: Baseline
    earlier_turns: int
    """Those that the flow around it took before it began."""
    notes_given: dict[str, str] = field(default_factory=dict)
    """The version of each rule and skill that any agent was given."""

    @classmethod
    def begin(cls, goal: str, tree: Worktree) -> Job:
        settings = Settings.read()
        base = sh(["git", "rev-parse", "HEAD"], readonly=True, name="find the base").stdout.strip()
        return cls(goal, tree, base, settings, Baseline(settings), recorded("count turns", lambda: len(spending())))

    def guidance(self, text: str = "", paths: list[str] | None = None) -> list[notes.Note]:
        """The rules and skills for a task, or else for the goal."""
        found = notes.rules_for(text or self.goal, paths or ()) + notes.skills_for(paragraphs(self.goal, text))
        self.notes_given |= {note.id: note.version for note in found}
        return found
