"""Results and comparisons as Markdown, which also reads well in a terminal."""

from __future__ import annotations

from segue.evals.results import Comparison, Result, Score


def of_result(result: Result) -> str:
    lines = [f"# {result['label']}: {result['passed']} of {result['total']} samples passed", ""]
    for name, case in result["cases"].items():
        lines.append(f"- {name}: {_score(case)}{_cost(case)}")
        failures = dict.fromkeys(each for sample in case["samples"] for each in sample["failures"])
        lines += [f"  - {each}" for each in failures]
    return "\n".join(lines)


def of_comparison(comparison: Comparison) -> str:
    moved = [each for each in comparison["cases"] if each["change"] != "same"]
    lines = [f"## {comparison['before']} → {comparison['after']}", ""]
    for case in moved:
        luck = f" (by luck alone {case['chance']:.0%} of the time)" if case["chance"] is not None else ""
        lines.append(f"- {case['change']}: {case['name']}, {_score(case['before'])} → {_score(case['after'])}{luck}")
    if same := [each for each in comparison["cases"] if each["change"] == "same"]:
        lines.append("- the same: " + ", ".join(f"{each['name']} ({_score(each['after'])})" for each in same))
    differences: dict[str, list[str]] = {}
    for case in comparison["cases"]:
        for key, (old, new) in case["inputs"].items():
            differences.setdefault(f"{key}: {old or 'absent'} → {new or 'absent'}", []).append(case["name"])
    lines += ["", "What differed:" if differences else "No recorded input differed."]
    return "\n".join(lines + [f"- {change}, in {', '.join(names)}" for change, names in differences.items()])


def _score(side: Score | None) -> str:
    return f"{side['passed']}/{side['total']}" if side else "none"


def _cost(case: Score) -> str:
    return f", ${case['usd']:.2f}" if case["usd"] else ""
