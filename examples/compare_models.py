"""Put one question to several models. A judge who cannot see their names picks the best answer.

segue run example:compare_models --models claude:sonnet --models codex --question "Where could this code lose data?"
"""

from dataclasses import dataclass

from segue import agent, flow, parallel

MODELS = ["claude:haiku", "claude:sonnet"]

JUDGE = """\
Judge these answers
The question was: {question}

Check them against the files here. Being right counts most, then being useful. Length and order count for nothing. \
Give your reason, and then the number of the best.

{answers}"""


@dataclass
class Verdict:
    reason: str
    best: int


@flow
def compare_models(question: str = "What is this project's weakest point?", models: list[str] | None = None) -> str:
    """Each of MODELS is AGENT or AGENT:MODEL. The judge is the run's default agent."""
    models = models or MODELS

    def answer(contender: str):
        name, _, model = contender.partition(":")
        return agent(name, model=model or None, access="read")(f"{question}\nAnswer briefly, from the files here.")

    answers = parallel(answer, models)
    unnamed = "\n\n".join(f'<answer number="{number}">\n{text}\n</answer>' for number, text in enumerate(answers, 1))
    verdict = agent(access="read").data(
        JUDGE.format(question=question, answers=unnamed), Verdict, validate=lambda it: 1 <= it.best <= len(answers)
    )
    sections = [f"The judge prefers **{models[verdict.best - 1]}**, answer {verdict.best}. {verdict.reason}"]
    for number, (contender, text) in enumerate(zip(models, answers, strict=True), 1):
        sections.append(f"## {number}. {contender}\n\n*{text.seconds:.1f} s, {text.usage}*\n\n{text}")
    return "\n\n".join(sections)
