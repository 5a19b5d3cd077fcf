"""Three reviewers read the same code at once, each for one kind of fault, and an editor merges what they find.

segue run example:parallel_review --path src
"""

from pathlib import Path

from segue import agent, flow, parallel

CONCERNS = {
    "correctness": "wrong results, unhandled errors, races and leaks",
    "security": "untrusted input that reaches a shell, a query or a path, and exposed secrets",
    "clarity": "misleading names, dead code, and logic that is written twice",
}

REVIEW = """\
Review {path} for {concern}
Look only for {faults}. Others cover the rest. Give at most five findings, each with its file and line, what goes \
wrong, and the smallest fix. If you find none, say so."""

MERGE = """\
Merge these reviews
Write one list in Markdown, the gravest first. Join duplicates, keep each file and line, and add nothing of your own.

{reviews}"""


@flow
def parallel_review(path: Path = Path(".")) -> str:
    """Review the file or folder at PATH."""
    if not path.exists():
        raise FileNotFoundError(f"There is no {path} to review. Give --path a file or a folder.")

    def review(concern: str) -> str:
        found = agent(access="read")(REVIEW.format(path=path, concern=concern, faults=CONCERNS[concern]))
        return f"<{concern}>\n{found}\n</{concern}>"

    return agent(access="read")(MERGE.format(reviews="\n\n".join(parallel(review, list(CONCERNS)))))
