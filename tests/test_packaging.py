"""What a user installs: the wheel, its types, the way to its extras, and completion in the shell."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import posix_only

import segue
from segue.core.extras import how_to_install
from segue.core.journal import FILE

ROOT = Path(__file__).parent.parent


def output_of(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=120, **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder with the wheel unpacked in it."""
    folder = tmp_path_factory.mktemp("wheel")
    code = "import sys, hatchling.build; print(hatchling.build.build_wheel(sys.argv[1]))"
    with zipfile.ZipFile(folder / output_of(sys.executable, "-c", code, folder, cwd=ROOT).strip()) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


class TestTheWheel:
    def test_it_holds_the_package_the_examples_and_nothing_else(self, installed):
        listed = output_of("git", "ls-files", "--cached", "--others", "--exclude-standard", "src", "examples", cwd=ROOT)
        sources = {each for each in listed.splitlines() if (ROOT / each).exists()}
        wanted = {each.removeprefix("src/") if each.startswith("src/") else f"segue_{each}" for each in sources}
        held = {path.relative_to(installed).as_posix() for path in installed.rglob("*") if path.is_file()}
        assert {each for each in held if ".dist-info/" not in each} == wanted
        assert {"segue/py.typed", "segue/authoring/guide.md", "segue/web/static/index.html"} <= held
        assert {Path(each).suffix for each in wanted} <= {".py", ".typed", ".md", ".yaml", ".html", ".css", ".js"}

    def test_its_examples_and_its_guide_are_found_outside_a_checkout(self, installed, project):
        project.env |= {"PYTHONPATH": str(installed), "PYTHONDONTWRITEBYTECODE": "1"}
        assert str(installed) in project.segue("run", "example:").stdout
        assert "placeholder" in project.segue("run", "example:hello", "--agent", "mock").stdout
        project.segue("new", "--skill")
        assert "@flow" in project.read(".claude/skills/segue/SKILL.md")

    def test_the_users_types_are_kept_in_both_styles(self, installed, tmp_path):
        names = "".join(f"aio.{name}\n" for name in segue.__all__)
        (tmp_path / "user.py").write_text(TYPED + names)
        # On the path, and not among the sources, so that mypy reads it only if `py.typed` is there.
        env = os.environ | {"PYTHONPATH": str(installed)}
        output_of(sys.executable, "-m", "mypy", "--strict", "--config-file=", "user.py", cwd=tmp_path, env=env)


# Under --strict, an `ignore` is itself an error unless the mistake beside it is caught.
TYPED = """
from dataclasses import dataclass
from typing import assert_type

from segue import Failure, agent, aio, ask, flow, parallel, spawn, step

@dataclass
class Bug:
    line: int

@step
def find(line: int) -> Bug:
    return Bug(line)

@step(readonly=True)
def describe(bug: Bug) -> str:
    return str(bug)

@flow
def plain(line: int) -> Bug:
    assert_type(describe(find(line)), str)
    assert_type(agent().data("?", list[Bug]), list[Bug])
    assert_type(agent().choose("?", [1, 2]), int)
    assert_type(ask("?", Bug), Bug)
    assert_type(parallel(find, [1]), list[Bug])
    assert_type(parallel(find, [1], errors="collect"), list[Bug | Failure])
    parallel(find, ["one"])  # type: ignore[arg-type]
    find("one")  # type: ignore[arg-type]
    return spawn(find, 1).result()

assert_type(plain(1), Bug)
assert_type(plain.run(1).result, Bug | None)
plain("one")  # type: ignore[arg-type]

@aio.step
async def afind(line: int) -> Bug:
    return Bug(line)

@aio.step(readonly=True)
def adescribe(bug: Bug) -> str:
    return str(bug)

@aio.flow
async def awaited(line: int) -> Bug:
    assert_type(await adescribe(await afind(line)), str)
    assert_type(await aio.agent().data("?", list[Bug]), list[Bug])
    assert_type(await aio.agent().choose("?", [1, 2]), int)
    assert_type(await aio.ask("?", Bug), Bug)
    assert_type(await aio.parallel(afind, [1]), list[Bug])
    assert_type(await aio.parallel(afind, [1], errors="collect"), list[Bug | aio.Failure])
    assert_type(await awaited(1), Bug)
    assert_type(await awaited.run(1), aio.Run[Bug])
    await awaited("one")  # type: ignore[arg-type]
    await afind("one")  # type: ignore[arg-type]
    aio.paralel  # type: ignore[attr-defined]
    return await aio.spawn(afind, 1).result()

"""


class TestExtras:
    @pytest.mark.parametrize(
        ("origin", "ending"),
        [
            ({"url": ROOT.as_uri(), "dir_info": {"editable": True}}, f'install -e "{ROOT}[mcp]"'),
            ({"url": Path(__file__).as_uri(), "archive_info": {}}, f'install "{__file__}[mcp]"'),
            ({"url": (ROOT / "deleted.whl").as_uri(), "archive_info": {}}, 'install ".[mcp]"'),
            ({"url": "https://example.com/s.whl", "archive_info": {}}, '"segue[mcp] @ https://example.com/s.whl"'),
            ({"url": "file:///s", "vcs_info": {"vcs": "git", "commit_id": "abc"}}, '"segue[mcp] @ git+file:///s@abc"'),
            ({}, 'install ".[mcp]"'),
        ],
        ids=["clone", "wheel", "deleted wheel", "url", "git", "unknown"],
    )
    def test_one_is_installed_from_where_segue_came_from(self, origin, ending, tmp_path, monkeypatch):
        (tmp_path / "segue-0.dist-info").mkdir()
        (tmp_path / "segue-0.dist-info/direct_url.json").write_text(json.dumps(origin))
        monkeypatch.syspath_prepend(tmp_path)
        assert how_to_install("mcp").endswith(ending)

    def test_without_pip_it_is_by_uv(self, monkeypatch):
        monkeypatch.setitem(sys.modules, "pip", None)
        assert "uv pip install --python " in how_to_install("mcp")

    def test_doctor_names_the_one_that_traces_need(self, project):
        project.env["OTEL_TRACES_EXPORTER"] = "otlp"
        without = "import sys; sys.modules['opentelemetry'] = None; from segue.cli import main; main()"
        assert '[otel]"' in project.segue(without, "doctor", "--agent", "mock", program=["-c"]).stdout


@posix_only
class TestCompletion:
    @staticmethod
    def offered(project, line):
        """What Segue tells Bash, once Tab is pressed at the end of `segue LINE`."""
        asking = {"COMP_WORDS": f"segue {line}", "COMP_CWORD": str(line.count(" ") + 1)}
        env = project.environ | asking | {"_SEGUE_COMPLETE": "bash_complete"}
        return output_of("segue", env=env, cwd=project.folder).replace("plain,", "").split()

    def test_commands_flags_agents_and_files_with_nothing_made_or_imported(self, project):
        project.write("note('imported')")
        project.put({"segue.toml": '[agents.mine]\nagent = "mock"\n'})
        assert self.offered(project, "res") == ["resume"]
        assert self.offered(project, "run fl") == ["file,fl"]
        assert self.offered(project, "run flow.py --max-u") == ["--max-usd"]
        assert self.offered(project, "run flow.py --agent m") == ["mine", "mock"]
        assert self.offered(project, "resume ") == []
        assert (project.notes(), (project.root / "state").exists()) == ([], False)

    def test_run_ids_and_silence_when_the_journal_is_damaged(self, project):
        project.flow("return 1")
        for id in ("older", "newer"):
            project.segue("run", "flow.py", "--id", id)
        assert self.offered(project, "resume ") == ["newer", "older"]
        assert self.offered(project, "clean newer o") == self.offered(project, "run flow.py --id o") == ["older"]
        next((project.root / "state").rglob(FILE)).write_bytes(b"damaged" * 1000)
        assert self.offered(project, "resume ") == []

    @pytest.mark.parametrize(
        ("shell", "before", "after", "shown"),
        [
            ("bash", "", "COMP_WORDS=(segue res) COMP_CWORD=1; _segue_completion segue; echo $COMPREPLY", "resume"),
            ("zsh", "autoload compinit; compinit -uD", "echo $_comps[segue]", "_segue_completion"),
            ("fish", "", "complete -C 'segue res'", "resume"),
        ],
        ids=["bash", "zsh", "fish"],
    )
    def test_the_manuals_line_turns_it_on(self, project, shell, before, after, shown):
        if not (program := shutil.which(shell)):
            pytest.skip(f"needs {shell}")
        [line] = [each for each in (ROOT / "docs/cli.md").read_text("utf-8").splitlines() if f"{shell}_source" in each]
        assert output_of(program, "-c", f"{before}\n{line}\n{after}", env=project.environ).split()[0] == shown
