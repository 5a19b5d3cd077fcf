"""Plan, research in parallel, write, and have sceptics check the key claims. Gives a Markdown report with caveats.

segue run example:deep_research --question "When is SQLite's WAL mode unsafe?" --max-usd 5 -o report.md
"""

from dataclasses import dataclass

from segue import Failure, Unsupported, Verification, agent, flow, parallel, phase, verify

PLAN = """\
Plan the research
Split this question into at most {breadth} that can be researched apart, and that together answer it. Each must make \
sense alone. Do not answer them.

{question}"""

RESEARCH = """\
Research: {question}
Prefer primary sources. Give each fact with the URL or file in which you read it, and mark what is only from memory. \
Say where sources disagree, and what you could not find."""

WRITE = """\
Write the report
Answer this from the notes alone: {question}

`text` is Markdown with no title: the answer first, then the evidence, with its sources. `claims` are the one to \
{breadth} statements on which the answer most depends, each complete in itself and with its source. `gaps` are what \
the notes leave open.

{notes}"""

CORRECT = """\
Correct the report
These claims were not upheld. Remove each or mark it as doubtful, and mend the conclusions that rest on it. Add no new \
claims. Reply with the report's Markdown alone.

{doubts}"""


@dataclass
class Draft:
    text: str
    claims: list[str]
    gaps: list[str]


def doubt(verdict: Verification) -> str:
    reasons = [vote.reason for vote in verdict.votes if not vote.holds] + verdict.errors
    return f"Not upheld: {verdict.claim} ({'; '.join(reasons)})"


@flow
def deep_research(question: str, breadth: int = 3) -> str:
    """Research QUESTION in up to BREADTH parts, and check as many claims."""
    caveats, tools = [], ["web_search"]

    def plan() -> list[str]:
        prompt = PLAN.format(question=question, breadth=breadth)
        return agent(access="read", tools=tools).data(prompt, list[str], validate=lambda it: 0 < len(it) <= breadth)

    def research(part: str) -> str:
        return agent(access="read", tools=tools)(RESEARCH.format(question=part))

    def check(claim: str) -> Verification:
        return verify(claim, agent=agent(access="read", tools=tools))

    with phase("Plan"):
        try:
            parts = plan()
        except Unsupported:  # Raised before anything is spent.
            tools = None
            parts = plan()
            caveats.append("This agent has no web search, so the report rests on local files and the model's memory.")

    with phase("Research"):
        found = parallel(research, parts, errors="collect")
    caveats += [f"Not researched: {each.item} ({each.error})" for each in found if isinstance(each, Failure)]
    notes = [f"<notes>\n{part}\n\n{text}\n</notes>" for part, text in zip(parts, found, strict=True) if text]
    if not notes:
        raise RuntimeError("\n".join(["There is nothing to report from.", *caveats]))

    writer = agent(access="read")
    with phase("Synthesise"):
        prompt = WRITE.format(question=question, breadth=breadth, notes="\n\n".join(notes))
        draft = writer.data(prompt, Draft, validate=lambda it: 0 < len(it.claims) <= breadth)

    with phase("Verify"):
        verdicts = parallel(check, draft.claims)
        doubts = [doubt(each) for each in verdicts if not each]
        text = writer(CORRECT.format(doubts="\n".join(doubts))) if doubts else draft.text

    checked = f"Sceptics upheld {len(verdicts) - len(doubts)} of {len(verdicts)} key claims. The rest is unchecked."
    listed = "\n".join(f"- {each}" for each in [checked, *doubts, *caveats, *draft.gaps])
    return f"# {question}\n\n{text}\n\n## Caveats\n\n{listed}"
