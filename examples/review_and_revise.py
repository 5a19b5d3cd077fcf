"""One agent writes, another reviews, and the text is revised until the reviewer has no objection.

segue run example:review_and_revise --task "Write release notes for the last ten commits" -o NOTES.md
"""

from segue import agent, flow, phase

WRITE = """\
{task}
Work from the files here, and claim nothing that they do not show. Reply with the text alone."""

REVIEW = """\
Review a draft
Its task was: {task}

Check it against the files here. List what must change: whatever is false, missing or likely to mislead, each with its \
remedy. Leave out matters of taste. An empty list approves it.

<draft>
{draft}
</draft>"""

OBJECTIONS = {"type": "array", "items": {"type": "string"}, "examples": [[]]}  # A dry run takes the example.

REVISE = """\
Revise your draft
Meet each objection, and keep the rest. Reply with the whole text alone.

{objections}"""


@flow
def review_and_revise(task: str = "Write a one-paragraph introduction to this project", rounds: int = 3) -> str:
    """Return a text for TASK that the reviewer approved. Fail if it still objects after ROUNDS reviews."""
    writer, reviewer = agent(access="read"), agent(access="read")
    prompt, objections = WRITE.format(task=task), ""
    for number in range(1, rounds + 1):
        with phase(f"Round {number}"):
            draft = writer(prompt)
            found = reviewer.data(REVIEW.format(task=task, draft=draft), OBJECTIONS)
        if not found:
            return draft
        objections = "\n".join(f"- {each}" for each in found)
        prompt = REVISE.format(objections=objections)
    raise RuntimeError(f"No draft was approved. To go on, run it again with its --id and more --rounds.\n{objections}")
