"""Measuring builds and flows against a suite of cases. `flow.py` runs one; these read what is stored."""

from segue.evals.comparing import compare
from segue.evals.results import CaseResult, Comparison, Result
from segue.evals.store import labels, summary

__all__ = ["CaseResult", "Comparison", "Result", "compare", "labels", "summary"]
