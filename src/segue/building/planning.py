"""Clarify and plan. For a simple goal, that is one turn."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from segue import Agent, Unsupported, agent, ask, log, notes, parallel
from segue.building import prompts
from segue.building.checks import Baseline
from segue.building.job import Job
from segue.building.learning import knowledge_tools
from segue.building.plan import Brief, Plan, problems
from segue.building.settings import Settings
from segue.patterns import paragraphs, tagged

_OTHER = "Something else"


@dataclass
class Option:
    answer: str
    reason: str


@dataclass
class Question:
    question: str
    options: list[Option] = field(metadata={"min_length": 2, "max_length": 4})
    sources: list[str] = field(default_factory=list)


@dataclass
class Study:
    complexity: int = field(metadata={"ge": 1, "le": 10})
    plan: Plan | None
    questions: list[Question] = field(default_factory=list, metadata={"max_length": 4})


def make_plan(job: Job, auto: bool, context: str = "") -> Brief:
    """Under `auto` nobody is asked, so the first turn plans whatever the goal."""
    settings, survey = job.settings, job.baseline.survey
    planning = prompts.PLANNING.format(runners="; ".join(survey.runners) or "(none)")

    def is_asking(study: Study) -> bool:
        return not auto and bool(study.questions) and study.complexity >= settings.question_threshold

    def valid(plan: Plan | None) -> str:
        return "\n".join(text for _, text in problems(plan, survey)) if plan else "Write the `plan`."

    def complete(study: Study) -> str:
        if any(len({option.answer for option in each.options}) < len(each.options) for each in study.questions):
            return "Two options of a question are the same."
        return "" if is_asking(study) else valid(study.plan)

    prompt = prompts.STUDY.format(
        goal=tagged("goal", job.goal),
        project=paragraphs(
            _describe(job.baseline),
            context and f"Earlier goals in this project:\n{tagged('earlier', context)}",
            notes.section(job.guidance()),
        ),
        asking=prompts.UNATTENDED if auto else prompts.ATTENDED.format(threshold=settings.question_threshold),
        planning=planning,
    )
    try:
        study = (planner := _planner(settings, settings.research)).data(prompt, Study, complete)
    except Unsupported:
        log("This agent cannot search the web, so it plans without.")
        study = (planner := _planner(settings, False)).data(prompt, Study, complete)

    if study.plan and not is_asking(study):
        assumed = [_settled(each, each.options[0].answer) for each in study.questions]
        return Brief(job.goal, study.plan, assumptions=assumed)
    decisions = parallel(clarify, study.questions, key=lambda each: each.question)
    answers = "\n".join(f"- {each}" for each in decisions)
    return Brief(
        job.goal, planner.data(prompts.PLAN.format(answers=answers, planning=planning), Plan, valid), decisions
    )


def _planner(settings: Settings, research: bool) -> Agent:
    tools: list[Any] = [*knowledge_tools(), "web_search"] if research else knowledge_tools()
    return agent(settings.planner, access="read", tools=tools or None)


def _describe(baseline: Baseline) -> str:
    if not baseline.results:
        return prompts.NO_CHECKS
    lines = ["The project's checks, as they stand:"]
    for each in baseline.results.values():
        lines.append(f"- {each.check.command}: {each.state}")
        lines += [tagged("output", each.output)] if each.state == "red" else []
    return "\n".join(lines)


def clarify(question: Question) -> str:
    first, *others = (option.answer for option in question.options)
    labels = {f"{first} (recommended)": first} | {each: each for each in others if each != _OTHER}
    reasons = "\n".join(f"- {option.answer}: {option.reason}" for option in question.options)
    sources = question.sources and "Sources: " + ", ".join(question.sources)
    chosen = ask(
        "\n".join(filter(None, [question.question, reasons, sources or ""])),
        [*labels, _OTHER],
        default=next(iter(labels)),
    )
    return _settled(
        question,
        labels.get(chosen) or ask(f"You chose something else for: {question.question}\nWhat do you want instead?"),
    )


def _settled(question: Question, answer: str) -> str:
    return f"{question.question} {answer}"
