"""Faults of the machine: full disks, read-only folders, a damaged journal, and a crowd of runs."""

import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from faults.scale import SEED, size
from faults.world import account

from segue import JournalError, flow, parallel, step

AS_ROOT = ("unshare", "--map-root-user", "--mount")
can_mount = pytest.mark.skipif(
    not shutil.which("unshare") or subprocess.run([*AS_ROOT, "true"], capture_output=True).returncode != 0,
    reason="needs a mount namespace",
)

TWO_MERGES = """
    def work(name):
        with worktree() as tree:
            sh(f"echo {name} >> {NOTES}; echo {name} > {name}/file")
            tree.merge(gate="true")

    @flow
    def main():
        parallel(work, ["open", "shut"])
        return sh("cat */file", readonly=True).stdout.split()
"""


READ_ONLY = 'mount --bind -o ro "$0" "$0"'


def run_after(project, mount, folder):
    script = f'{mount} && cd "$PWD" && exec "$@"'
    command = [*AS_ROOT, "sh", "-c", script, folder, sys.executable, "-m", "segue", "run", "flow.py", "--id", "r"]
    return subprocess.run(command, cwd=project.folder, env=project.environ, capture_output=True, text=True)


@can_mount
def test_a_full_disk_is_named_and_loses_nothing(record_property):
    command = [*AS_ROOT, sys.executable, "-m", "faults.full_disks", str(1_000_000 * SEED), str(size(6, 200))]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, check=True)
    faults, ended = json.loads(done.stdout)
    account(faults, {"attempts ended by a full disk": ended}, record_property)


@can_mount
def test_a_command_that_fails_on_a_full_disk_is_not_replayed_as_a_failure(project):
    project.flow("return sh('head -c 2000000 /dev/zero > big', check=False, cwd='small').ok")
    (small := project.folder / "small").mkdir()
    done = run_after(project, 'mount -t tmpfs -o size=1m disk "$0"', small)
    assert (done.returncode, "a disk is full" in done.stderr) == (4, True), done.stderr
    assert project.resume().stdout == "true\n"


@can_mount
@pytest.mark.parametrize(
    "folder", ["state", "state/worktrees", "project", "project/.git", "project/.git/refs", "project/shut"]
)
def test_a_read_only_folder_is_named_and_loses_nothing(project, folder):
    project.repository({"open/file": "", "shut/file": ""}).write(TWO_MERGES)
    (shut := project.root / folder).mkdir(parents=True, exist_ok=True)
    done = run_after(project, READ_ONLY, shut)
    assert done.returncode in (1, 4), done.stderr
    assert "read-only" in done.stderr.lower()
    assert "Traceback" not in done.stderr
    assert json.loads(project.run().stdout) == ["open", "shut"]
    assert sorted(project.notes()) == ["open", "shut"]


@can_mount
def test_a_flow_that_only_reads_runs_in_a_read_only_checkout(project):
    project.repository().flow('return agent("mock", access="read")("Review") and sh("head -1 a.txt").stdout')
    done = run_after(project, READ_ONLY, project.folder)
    assert (done.returncode, done.stdout) == (0, "one\n"), done.stderr
    assert "without snapshots" in done.stderr


def damage(data, dice):
    """As disks and careless copies do it."""
    page = 4096 * dice.randrange(len(data) // 4096)
    block = dice.choice([512, 4096])
    at = page + dice.randrange(0, 4096, block)
    other = dice.randrange(0, len(data), block)
    filler = dice.choice([bytes(block), dice.randbytes(block), data[other : other + block]])
    return data[:at] if dice.random() < 0.15 else data[:at] + filler + data[at + block :]


def test_a_damaged_journal_gives_the_right_result_or_a_refusal(here, tmp_path, record_property):
    @step
    def text(number: int, part: int) -> str:
        return f"{number} {part} " * 10**part

    @flow
    def main():
        return parallel(lambda number: [text(number, part) for part in range(4)], range(6))

    expected, dice = main.run(id="r").result, random.Random(SEED)
    file = next(tmp_path.glob("state/**/journal.db"))
    whole = file.read_bytes()
    for round in range(rounds := size(60, 3000)):
        for each in file.parent.glob("journal.db-*"):
            each.unlink()
        file.write_bytes(damage(whole, dice))
        try:
            run = main.run(id="r", yes=True)
        except JournalError as error:
            assert "is damaged" in str(error), round
        else:
            assert (round, run.status, run.error, run.result) == (round, "completed", None, expected)
    record_property("damaged journals", rounds)


def test_twenty_runs_merge_into_one_checkout_at_once(project):
    project.repository().write("""
        @flow
        def main(name: str):
            with worktree() as tree:
                sh(f"echo {name} >> {NOTES}; echo {name} > {name}.out")
                tree.merge(gate="true")
    """)
    names = [f"r{number:02}" for number in range(20)]
    for run in [project.start("run", "flow.py", "--id", name, "--name", name) for name in names]:
        assert run.wait() == 0, run.stderr.read()
    assert [project.read(f"{name}.out") for name in names] == [f"{name}\n" for name in names]
    assert sorted(project.notes()) == names
    assert project.git("worktree", "list").count("\n") == 0
    project.git("fsck", "--strict")
