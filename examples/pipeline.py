"""Each file goes through two stages at its own pace: find its riskiest behaviour, then propose a test for that.

segue run example:pipeline --files "src/*.py" --most 10
"""

from segue import Stage, agent, flow, pipeline, sh

FIND = """\
Find the riskiest behaviour in {path}
That is the one most likely to break unnoticed. Name the file and the function, and say in two sentences what it \
promises and how that could fail."""

PROPOSE = """\
Propose a test
It must fail if the behaviour below breaks. Follow the style of the tests here, and reply with one code block. If a \
test covers it already, name that test instead.

{risk}"""


def find_risk(path: str) -> str:
    return agent(access="read")(FIND.format(path=path))


def propose_test(risk: str) -> str:
    return agent(access="read")(PROPOSE.format(risk=risk))


@flow
def propose_tests(files: str = "*.py", most: int = 4) -> str:
    """Propose a test for the first MOST files in git that match FILES. Nothing is written or run."""
    paths = sh(["git", "ls-files", "-z", "--", files], readonly=True).stdout.split("\0")[:-1]
    if not paths:
        raise FileNotFoundError(f"Git tracks no file here that matches {files}. Give --files another pattern.")
    result = pipeline(paths[:most], Stage(find_risk, label="risk"), Stage(propose_test, label="test", limit=2))
    sections = [f"Tests proposed, and not run, for {result.ok} of {len(paths)} files."]
    for each in result:
        text = f"{each.results['risk']}\n\n{each.value}" if each else f"Failed at `{each.failed_at}`: {each.error}"
        sections.append(f"## {each.item}\n\n{text}")
    return "\n\n".join(sections)
