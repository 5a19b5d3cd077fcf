"""Make one change across many files, and end with one clean branch. A file that fails holds no other up.

segue run migrate.py --change "Use pathlib instead of os.path" --files "src/**/*.py" --check "pytest -q"
"""

from segue import Failure, agent, cwd, flow, parallel, report, step, worktree


@step(readonly=True)
def matching(pattern: str) -> list[str]:
    return sorted(path.relative_to(cwd()).as_posix() for path in cwd().glob(pattern))


def migrate_file(file: str, change: str, check: str) -> str:
    with worktree() as tree:
        dev = agent(allow=[check])
        summary = dev(f"Migrate {file}\n{change}\nChange only that file. Answer with one line on what you did.")
        tree.merge(gate=check, fix=dev, message=f"Migrate {file}\n\n{summary}")
        return summary


@flow
def migrate(
    change: str, files: str, check: str, branch: str = "migration", setup: str | None = None, workers: int = 8
) -> str:
    """Apply CHANGE to each committed file that matches FILES. CHECK must pass for each commit that reaches BRANCH."""
    with worktree(branch=branch, setup=setup):
        names = matching(files)
        if not names:
            raise FileNotFoundError(f"No committed file matches {files}")
        results = parallel(lambda file: migrate_file(file, change, check), names, limit=workers, errors="collect")
    failed = {each.item: str(each.error) for each in results if isinstance(each, Failure)}
    report({"Migrated": [name for name in names if name not in failed], "Failed": failed})
    return branch
