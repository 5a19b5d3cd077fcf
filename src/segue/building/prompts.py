"""All that `build` says to an agent. A prompt's first line is its step's name."""

from __future__ import annotations

import hashlib

STUDY = """\
Study the goal, and plan the work

{goal}

Read as much of this repository as you need in order to be specific, and change nothing. Other agents will do the \
work. Each sees only your specification, its own task, and what the tasks that it needs have reported.

{project}

1. Rate the goal's `complexity`, from 1 (one small, plain change) to 10 (large, and open to very different readings).

2. List up to four `questions`, and only those whose answer would change what is built, and which neither the goal nor \
the repository settles. Most goals need none. Give each two to four options, the one that you recommend first, each \
with its reason. If you can search the web, do so where the choice rests on facts, and list the `sources` that you \
opened, and no others. {asking}

{planning}"""

ATTENDED = """\
If there are questions and the complexity is {threshold} or more, a person will answer them: leave `plan` null for \
now. Otherwise your recommendations stand, and you write the `plan`."""

UNATTENDED = "Nobody can be asked, so your recommendations stand, and are reported as assumptions. Write the `plan`."

NO_CHECKS = """\
The project has no lint, type or test command yet, and the work counts as verified only if it adds tests. These are \
found by themselves: Python tests in tests/test_*.py, a `test` script in package.json, Go and Cargo tests, and a \
Makefile's `test`. Only npm's and Cargo's packages get installed, so in Python keep to the standard library. A new \
project needs a .gitignore, in its first task."""

PLANNING = """\
The plan's `specification` says what will be true when the goal is met, in terms that a reviewer can check against a \
diff: behaviour, interfaces between tasks (exact names and signatures), what must not change, and what is left out. \
For a bug, find the cause first, and name it. Add nothing that the goal does not ask for.

Use as few `tasks` as will do: a small goal is one. Split only where parts can be built side by side in different \
files, or are too much for one sitting. The project's checks must pass after each task, so a task brings its own tests.

- `id`: a short word. `title`: a commit's subject, in the imperative. `instructions`: what to do, and where.
- `needs`: the tasks whose work it builds on.
- `scope`: every file that it may add, change or delete, its tests included, as .gitignore patterns. Edits elsewhere \
are refused. Tasks whose scopes overlap run one after another, so put files to which several only add a line, such as \
an index or a changelog, in the plan's `shared` instead.
- `changes_tests`: no existing test file can be edited, even to add to it, unless it is named here. Name each that the \
task adds a test to or must change, and any file whose definition of a check must change. Use no wildcards.
- `weight`: its share of the effort, from 1 to 10.
- `acceptance`: in a sentence, what shows that it is done.
- `check`: a command that fails until it is done, or "" if none can tell. Never one that will \
still fail for other reasons. It is one of the project's checks as it \
stands, or one of these followed by the paths of tests: {runners}"""

PLAN = """\
Write the plan

These are the answers:
{answers}

Keep to them, also where they differ from what you recommended.

{planning}"""

TASK = """\
{title}

{instructions}

It is done when: {acceptance}

{background}

You may change only these files: {scope}
If that is too few, do not work around it: stop, and say which others you need. Existing tests are \
protected{exceptions}: make the code fit them. Leave the checks' own settings alone, and skip no test. Write in the \
style of the code around yours, and test the behaviour that you add. Leave no stub, and no scratch file. Do not commit.

Besides commands that only look, and `rm` or `mv` on a relative path, you may run these, as they stand and from the \
top of your directory: {commands}
Your work is merged only if these pass, so run them:
{checks}

End with a few sentences for those who build on your work: what you changed, the names that they can use, and anything \
that you could not do."""

ALONE = "This is what it is for:"
ONE_OF_SEVERAL = "This is one task of the larger job below. Do all of it, and none of the others."

NOTHING_CHANGED = """\
No file has changed

Your files are as they were before you began, and the task is not done until its changes are in the files of your \
working directory. Make them now. If you cannot, say why."""

REVIEW = """\
Review the change against its specification

{goal}

{specification}

{background}

{diff}

You did not write this, and its authors' word counts for nothing. Read the diff, and the files around it \
where you need to. Change nothing. Look for:
- a part of the specification that is missing, stubbed or done otherwise
- wrong behaviour on real input, edge cases and errors included
- tests that assert nothing, that were weakened, or that the code special-cases; checks that were turned off
- harm to what worked before, to data or to security

Give each finding its place, and evidence: the input that goes wrong, or the words of the specification that are not \
met. It is `critical` or `high` if the change should not be merged with it, and then it is sent back for repair. \
Matters of taste are `low`. If you find nothing, say so with an empty list."""

REPAIR = """\
The work was merged and then checked as a whole, and these are wrong with it:

{problems}

Confirm each in the code, and mend its cause, with a test where one fits. If one is mistaken, leave that code alone \
and say why."""

RULE = """\
Draw a lesson from the repair

Your first try failed a check, and you then mended it. Is there a rule about this project that would have spared you \
that, and will spare whoever works here next? It must hold beyond this task, and not be mere good sense. If so, give \
it as one imperative sentence, with the reason, and with the `paths` (as patterns) or the `tags` (such as "database") \
of the work that it bears on. If not, which is usual, answer null."""

SKILL = """\
Write a skill from these successes

These jobs were alike, and each passed its checks and its review:

{successes}

Look at how they were done in this repository, and change nothing. Write the procedure that they share, for an agent \
who gets the next such job: the steps in order, the files to touch, the traps, and how to verify it. Leave out what \
belonged to one job alone. `name` is a few lower-case words with hyphens. `description` says what it does and when to \
use it, in the words that such a goal would have. `instructions` is Markdown, of a page at most."""

VERSIONS = {
    name.lower(): hashlib.blake2b(text.encode(), digest_size=4).hexdigest()
    for name, text in dict(vars()).items()
    if name.isupper()
}
"""Recorded with each run, so that an eval can tell which prompt changed."""
