"""Hunt for bugs until a round finds no new one. Only those that three sceptics cannot refute are reported.

segue run example:converge --paths src/auth.py --paths src/session.py --seek "security flaws" --max-usd 5
"""

from pathlib import Path

from segue import converge, flow

BUGS = "bugs that a user could meet: at most three, the gravest first"


@flow
def find_bugs(paths: list[Path] | None = None, seek: str = BUGS, rounds: int = 3) -> str:
    """Examine each of PATHS, or else this folder. The report says whether the search converged."""
    paths = paths or [Path(".")]
    if missing := [str(path) for path in paths if not path.exists()]:  # Nothing found there would read as a clean bill.
        raise FileNotFoundError(f"There is no {', '.join(missing)}. Give --paths files or folders.")
    return converge(paths, seek=seek, max_rounds=rounds).markdown
