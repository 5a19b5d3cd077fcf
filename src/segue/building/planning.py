"""Clarify and plan. For a simple goal, that is one turn."""

from __future__ import annotations

from dataclasses import dataclass, field

from segue import Agent, Unsupported, agent, ask, log, notes, parallel
from segue.building import prompts
from segue.building.checks import Baseline
from segue.building.learning import knowledge_tools
from segue.building.plan import Brief, Plan, problems
from segue.building.settings import Settings
from segue.patterns.common import paragraphs, tagged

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


def make_plan(goal: str, context: str, baseline: Baseline, settings: Settings, auto: bool) -> Brief:
    # Under `auto` nobody is asked, so the first turn may as well plan.
    threshold, survey = 11 if auto else settings.question_threshold, baseline.survey
    planning = prompts.PLANNING.format(runners="; ".join(survey.runners) or "(none)")

    def valid(plan: Plan | None) -> str:
        return "\n".join(text for _, text in problems(plan, survey)) if plan else "Write the `plan`."

    def complete(study: Study) -> str:
        if any(len({option.answer for option in each.options}) < len(each.options) for each in study.questions):
            return "Two options of a question are the same."
        return "" if study.questions and study.complexity >= threshold else valid(study.plan)

    project = paragraphs(
        _describe(baseline),
        context and f"Earlier goals in this session:\n{tagged('earlier', context)}",
        notes.section(notes.rules_for(goal) + notes.skills_for(goal)),
    )
    prompt = prompts.STUDY.format(goal=tagged("goal", goal), project=project, threshold=threshold, planning=planning)
    try:
        study = (planner := _planner(settings, settings.research)).data(prompt, Study, complete)
    except Unsupported:
        log("This agent cannot search the web, so it plans without.")
        study = (planner := _planner(settings, False)).data(prompt, Study, complete)

    if study.plan and not (study.questions and study.complexity >= threshold):
        return Brief(goal, study.plan, assumptions=[_settled(each, each.options[0].answer) for each in study.questions])
    decisions = parallel(_put, study.questions, key=lambda each: each.question)
    answers = "\n".join(f"- {each}" for each in decisions)
    plan = planner.data(prompts.PLAN.format(answers=answers, planning=planning), Plan, valid)
    return Brief(goal, plan, decisions)


def _planner(settings: Settings, research: bool) -> Agent:
    return agent(settings.planner, access="read", tools=[*knowledge_tools(), *["web_search"] * research] or None)


def _describe(baseline: Baseline) -> str:
    if not baseline.results:
        return (
            "The project has no lint, type or test command yet, so nothing can be verified unless the work adds tests."
        )
    lines = ["The project's checks, as they stand:"]
    for each in baseline.results.values():
        lines.append(f"- {each.check.command}: {each.state}")
        lines += [tagged("output", each.output)] if each.state == "red" else []
    return "\n".join(lines)


def _put(question: Question) -> str:
    first, *others = (option.answer for option in question.options)
    labels = {f"{first} (recommended)": first} | {each: each for each in others}
    reasons = "\n".join(f"- {option.answer}: {option.reason}" for option in question.options)
    sources = question.sources and "Sources: " + ", ".join(question.sources)
    chosen = ask("\n".join(filter(None, [question.question, reasons, sources or ""])), list(labels | {_OTHER: ""}))
    return _settled(question, labels.get(chosen) or ask(f"{question.question}\nSay what you want instead."))


def _settled(question: Question, answer: str) -> str:
    return f"{question.question} {answer}"
