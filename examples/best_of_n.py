"""Several agents try one task. The check rules some out, a judge picks among the rest, and only that one lands.

segue run best_of_n.py --task "Make the parser stream its input" --check "pytest -q" --n 3
"""

from segue import GateFailed, Worktree, agent, flow, gate, log, parallel, phase, worktree


def attempt(number: int, task: str, check: str) -> Worktree | None:
    try:
        with worktree(protect=["tests/**"]) as tree:
            dev = agent(allow=[check])
            dev(f"Attempt {number}: {task}\nCheck your work with: {check}")
            gate(check, fix=dev, attempts=1)
            return tree
    except GateFailed as error:  # Losing is no failure of the run.
        log(f"Attempt {number} is out: {error}", "warning")
        return None


@flow
def best_of_n(task: str, check: str = "pytest -q", n: int = 3) -> str:
    """Have N agents try TASK. The other attempts stay on branches under segue/."""
    with phase("Try"):
        trees = parallel(lambda number: attempt(number, task, check), range(1, n + 1))
    passed = {f"attempt {number}": tree for number, tree in enumerate(trees, 1) if tree and tree.diff()}
    if not passed:
        raise RuntimeError(f"No attempt changed anything and passed `{check}`.")
    with phase("Judge"):
        patches = "\n\n".join(f"## {name}\n{tree.diff()}" for name, tree in passed.items())
        question = (
            f"Pick the best attempt\nAll pass the check. Prefer the simplest that really does this: {task}\n\n{patches}"
        )
        winner = agent(access="read").choose(question, list(passed)) if len(passed) > 1 else next(iter(passed))
    passed[winner].merge(gate=check)
    return winner
