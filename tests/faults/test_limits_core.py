"""The core's limits, from just below and just above, under a cap on time and memory."""

import pytest
from faults.scale import LONG
from support import posix_only, scripted

from segue import agent

pytestmark = posix_only
slow = pytest.mark.skipif(not LONG, reason="only in the long campaign")

HELPERS = """
def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value

@step
def make(depth: int): return nested(depth)

@step
def take(value): return 1

@step
def text(length: int): return "x" * (length - 2)  # With its quotes.

def dive(depth):
    return take(0) if depth == 0 else parallel(dive, [depth - 1])[0]

def grow(size):
    with open("big", "wb") as file:
        file.truncate(size)
    sh("true")
"""
LIMITS = [
    # The flow's body, the last size that works, one that is refused, the refusal, and the gigabytes allowed.
    pytest.param("make(N)", 100, 100_000, "nested too deeply", 0.3, id="a result's depth"),
    pytest.param("take(nested(N))", 100, 100_000, "nested too deeply", 0.3, id="an argument's depth"),
    pytest.param("parallel(take, [nested(N)])", 100, 100_000, "nested too deeply", 0.3, id="an item's depth"),
    pytest.param("dive(N)", 100, 101, "nested 100 deep", 0.3, id="branches' depth"),
    pytest.param("parallel(abs, range(9), limit=N)", 10_000, 10_001, "to 10,000", 0.3, id="limit"),
    pytest.param("sh(f'yes | head -c {N}')", 64_000_000, 64_000_001, "over 64 MB", 1.5, id="output", marks=slow),
    pytest.param("text(N)", 256_000_000, 256_000_001, "over 256 MB", 2.5, id="a result's size", marks=slow),
    pytest.param("parallel(abs, range(N))", 10**6, 10**6 + 1, "up to 1,000,000", 4, id="items", marks=slow),
    pytest.param("grow(N)", 1_999_000_000, 2_000_000_001, "over 2 GB", 2.5, id="untracked files", marks=slow),
    pytest.param(
        "parallel(lambda _: sleep(3), range(N), limit=N)", 10_000, 10_001, "to 10,000", 1.5, id="at once", marks=slow
    ),
]


# A process starts with its parent's peak of memory, so the test runner must not be the parent.
MEASURE = """
import resource, subprocess, sys
resource.setrlimit(resource.RLIMIT_CPU, (600, 600))
code = subprocess.call([sys.executable, "-P", "-m", "segue", *sys.argv[1:]], stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(code)
"""


def capped(project, gigabytes, *args):
    """Returns the exit code, and what it said."""
    process = project.start(*args, "-q", program=("-c", MEASURE))
    peak, said = process.communicate()
    assert int(peak) < gigabytes * 1e9
    return process.returncode, " ".join(said.split())


@pytest.mark.parametrize(("body", "below", "above", "refusal", "gigabytes"), LIMITS)
def test_below_a_limit_it_runs_and_resumes_and_above_it_is_refused(project, body, below, above, refusal, gigabytes):
    project.repository().flow(body.replace("N", str(above)), HELPERS)
    code, said = capped(project, gigabytes, "run", "flow.py", "--id", "above")
    assert (code, refusal in said) == (1, True), said[-1000:]
    project.flow(body.replace("N", str(below)), HELPERS)
    for command in (["run", "flow.py", "--id", "r"], ["resume", "r"]):
        code, said = capped(project, gigabytes, *command)
        assert code == 0, said[-1000:]


def test_a_schema_without_end_is_refused():
    deep = {}
    for _ in range(2000):
        deep = {"items": deep}
    for schema in (deep, {"$ref": "#"}):
        assert "nested too deeply" in str(scripted(lambda: agent().data("Give it", schema), [[]]).error)  # noqa: B023
