"""Sets up .venv and runs one task in it. Needs only Python 3.11 or later, and git.

python3 dev.py demo [FLAGS]    segue demo, on the base install
python3 dev.py test [FLAGS]    the tests; flags go to pytest
python3 dev.py faults [SEED]   the long campaign of kills, faults and fuzzing
python3 dev.py lint            ruff, mypy and the import rule
python3 dev.py bench [FLAGS]   the benchmarks, beside their peers
"""

import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
UV = "uv==0.14.0"
NPM_AGENTS = {"opencode-ai": "1.19.5", "@google/gemini-cli": "0.72.0"}


def run(*argv: object) -> None:
    if code := subprocess.call([str(word) for word in argv], cwd=ROOT):
        sys.exit(code)


def set_up(folder: str, *groups: str) -> Path:
    """Install Segue and some dependency groups, and return the folder of the programs."""
    programs = ROOT / folder / ("Scripts" if os.name == "nt" else "bin")
    if not shutil.which("uv", path=programs):
        print(f"Setting up {folder} ...", file=sys.stderr)
        venv.create(ROOT / folder, with_pip=True, symlinks=os.name != "nt")
        run(programs / "python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", UV)
    extra = [word for group in groups for word in ("--group", group)]
    run(
        programs / "uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", ROOT / folder, "-e", ".", *extra
    )
    return programs


def install_npm_agents(folder: Path) -> None:
    """The tests drive the real opencode and Gemini CLI, and skip them where there is no Node."""
    manifests = {folder / "node_modules" / name / "package.json": version for name, version in NPM_AGENTS.items()}
    if all(file.exists() and json.loads(file.read_bytes())["version"] == pin for file, pin in manifests.items()):
        return
    if npm := shutil.which("npm"):
        print("Installing opencode and Gemini CLI ...", file=sys.stderr)
        folder.mkdir(exist_ok=True)
        packages = [f"{name}@{version}" for name, version in NPM_AGENTS.items()]
        run(
            npm,
            "install",
            "--prefix",
            folder,
            "--no-package-lock",
            "--no-audit",
            "--no-fund",
            "--loglevel=error",
            *packages,
        )


def test(*flags: str) -> None:
    programs = set_up(".venv", "dev")
    install_npm_agents(ROOT / ".venv" / "node")
    run(programs / "pytest", "-q", "-n", "auto", *flags)


def main(task: str = "", *flags: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036  This script may be started by any Python.
        sys.exit("Segue needs Python 3.11 or later.")
    if task == "demo":
        run(set_up(".venv") / "segue", "demo", *flags)
    elif task == "test":
        test(*flags)
    elif task == "faults":
        os.environ |= {"SEGUE_FAULTS": "long", "SEGUE_FAULTS_SEED": flags[0] if flags else "0"}
        test("tests/faults", *flags[1:])
    elif task == "lint":
        programs = set_up(".venv", "dev")
        run(programs / "ruff", "check")
        run(programs / "ruff", "format", "--check")
        run(programs / "mypy")
        run(programs / "lint-imports")
    elif task == "bench":
        run(set_up(".venv-bench", "bench") / "python", "benchmarks/run.py", *flags)
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
