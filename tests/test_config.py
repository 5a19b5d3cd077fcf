"""Settings files, `segue config`, and what `doctor` and the limit flags make of them."""

import subprocess
import sys
import time
import tomllib

import click
import pytest
from click.testing import CliRunner

from segue.agents import cooldowns, registry
from segue.agents.config import Config, Focus, Price, load, user_file
from segue.agents.config_editing import update
from segue.agents.driver import Health
from segue.cli import main, running
from segue.core.errors import UsageError

KEY = "sk-dummy-0123456789abcdefghij"


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    """No real agent is looked for. These are the names that pass for installed."""
    names = {"codex"}

    class Driver:
        def __init__(self, name):
            self.name = name

        def installed(self):
            return self.name in names

        def health(self, settings, host):
            return Health(True, "1.0") if self.installed() else Health(False, advice=f"Install {self.name}")

    monkeypatch.setattr(registry, "driver", Driver)
    return names


def put(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text.encode())
    return file


def segue(*args, input=None, expect=0):
    result = CliRunner().invoke(main, args, input, catch_exceptions=False)
    assert result.exit_code == expect, result.output
    return result.output


def test_no_files_means_no_settings_and_no_parser(here):
    assert load(here) == Config()
    code = (
        "import sys, pathlib, segue.agents.config as c; c.load(pathlib.Path.cwd()); assert 'tomllib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_project_is_laid_over_the_user_key_by_key(here):
    put(
        user_file(),
        'agent="a"\nmax_usd=9\nmax_turns=4\n[agents.a]\nmodel="m"\nallow=["x"]\nenv={A="1"}\n[prices."m.1"]\ninput=1\noutput=2',
    )
    put(
        here / "pyproject.toml",
        '[tool.segue]\nmax_usd=2\nfocus.repeats=5\nprices."m.1".output=3\n[tool.segue.agents.a]\nallow=["y"]\nenv={B="2"}',
    )
    assert load(here) == Config(
        "a",
        None,
        {"max_usd": 2, "max_turns": 4},
        {"a": {"model": "m", "allow": ["y"], "env": {"A": "1", "B": "2"}}},
        {"m.1": Price(1, 3, None, None)},
        Focus(repeats=5),
    )


def test_the_nearest_file_inside_the_checkout_counts(here):
    put(here.parent / "segue.toml", 'model="outside"')
    put(here / ".git" / "HEAD", "")
    put(here / "a" / "pyproject.toml", '[project]\ndependencies=["segue"]')
    assert load(here / "a").model is None
    put(here / "segue.toml", 'model="root"')
    assert load(here / "a").model == "root"
    put(here / "a" / "segue.toml", 'model="near"')
    assert load(here / "a").model == "near"
    put(here / "pyproject.toml", "[tool.segue]")
    with pytest.raises(UsageError, match="Keep one"):
        load(here)


def test_a_broken_pyproject_matters_only_if_it_has_our_table(here):
    for data in (b"dependencies = ['segue'", b"\xff\xfe segue", b"tool = 'segue'", b"[tool.segue-extra]\n["):
        (here / "pyproject.toml").write_bytes(data)
        assert load(here) == Config()
    put(here / "pyproject.toml", "\ufeff[tool.segue]\nagent = claude")
    with pytest.raises(UsageError, match=r"pyproject.toml is not valid TOML.*line 2"):
        load(here)


def test_files_from_windows_read_the_same(here):
    text = 'agent = "a"\n[agents.a]\ninstructions = """One\ntwo"""\n'
    clean = load(put(here / "segue.toml", text).parent)
    assert load(put(here / "segue.toml", "\ufeff" + text.replace("\n", "\r\n")).parent) == clean


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("max-usd = 1", "Did you mean max_usd?"),
        ("[agents.a]\nmodle = 'm'", "agents.a.modle. Did you mean model?"),
        ("[agents.a]\nmax_usd = 1", "at the top"),
        ("max_usd = '5'", 'must be a number above 0, not "5"'),
        ("max_usd = nan", "above 0"),
        ("max_turns = true", "whole number"),
        ("agents.a.command = 'run it'", "must be a list"),
        ("[prices.gpt-4.1]\ninput = 1", '[prices."gpt-4.1"]'),
        ("[prices.m]\ninput = 1", "needs output"),
        (f"api_key = '{KEY}'", "environment variables"),
        ("agents.a.env.MY_TOKEN = 'hunter2'", "seems to hold a key"),
        (f"agents.a.env.OTHER = 'Bearer {KEY}'", "seems to hold a key"),
        (f"agents.a.command = ['x', '--key={KEY}']", "seems to hold a key"),
    ],
)
def test_a_mistake_is_named_with_its_file(here, text, said):
    put(here / "segue.toml", text)
    output = segue("config", expect=2)
    assert said in output
    assert "segue.toml" in output
    assert KEY not in output and "hunter2" not in output


def test_a_reference_is_filled_only_when_its_profile_is_used(here, monkeypatch):
    settings = load(put(here / "segue.toml", 'agents.a.env.A_KEY = "${FOR_A}"').parent)
    with pytest.raises(UsageError, match="FOR_A, which is not set"):
        settings.profile("a")
    monkeypatch.setenv("FOR_A", KEY)
    assert settings.profile("a") == {"agent": "a", "env": {"A_KEY": KEY}}


def test_config_shows_each_setting_under_its_file_and_hides_secrets(here):
    assert "segue config --edit" in segue("config")
    put(user_file(), 'max_usd = 9\nagents.a.env = {A_KEY = "hunter2", B = "${B}"}')
    put(here / "segue.toml", "max_usd = 2")
    assert segue("config").splitlines() == [
        f"User settings  {user_file()}",
        "  agents.a.env.A_KEY = (hidden)",
        '  agents.a.env.B = "${B}"',
        f"Project settings  {here / 'segue.toml'}",
        "  max_usd = 2",
    ]


def test_the_wizard_asks_again_for_a_key_or_a_bad_limit(here):
    output = segue("config", "--edit", input=f"\nclaude\n\n{KEY}\nsmall\n0\n$2.50\n")
    assert "looks like a key" in output
    assert user_file().read_text() == 'agent = "codex"\nmodel = "small"\nmax_usd = 2.5\n'
    assert "Nothing was changed" in segue("config", "--edit", input="\n" * 4)


def test_the_wizard_keeps_the_rest_of_a_file(here):
    before = '\ufeff[project]\nmodel = "x"\n\n[tool.segue] # ours\nmodel = "a#b" # why\nmax_usd = 1  # cheap\n\n# Lint\n[tool.ruff]\n'
    file = put(here / "pyproject.toml", before.replace("\n", "\r\n"))
    segue("config", "--edit", input="project\ncodex\nnone\n7\n")
    after = before.replace('model = "a#b" ', "").replace("1  # cheap\n", '7  # cheap\nagent = "codex"\n')
    assert file.read_bytes().decode() == after.replace("\n", "\r\n")


def test_a_file_is_edited_rightly_or_not_at_all(here):
    for name, prefix in (("segue.toml", ""), ("pyproject.toml", "tool.segue.")):
        update(file := put(here / name / name, f"[{prefix}agents.a]\nmodel = 'a'"), {"model": "b"})
        assert (load(file.parent).model, load(file.parent).profiles) == ("b", {"a": {"model": "a"}})
    file = put(here / "other" / "pyproject.toml", "[tool]\nsegue = {max_usd = 1}")
    with pytest.raises(UsageError, match="by hand: max_usd = 2"):
        update(file, {"max_usd": 2})
    assert tomllib.loads(file.read_text())["tool"]["segue"] == {"max_usd": 1}


def test_doctor_is_quiet_about_absent_agents_only_when_one_is_usable(here, installed):
    output = segue("doctor")
    assert "Not set up: claude, opencode, gemini, api" in output and "✗" not in output
    put(here / "segue.toml", 'agent = "claude"')
    assert "use claude, which is not usable" in segue("doctor", expect=1)
    installed.clear()
    assert "Install gemini" in segue("doctor", expect=1)


def test_doctor_checks_the_api_agents_model_and_its_key(here, monkeypatch):
    monkeypatch.delenv("DEEPSEEK_API_KEY", raising=False)
    for model, said in (("gpt-4o", "with its provider"), ("deepseek:deepseek-chat", "Set DEEPSEEK_API_KEY")):
        put(here / "segue.toml", f'agent = "api"\nmodel = "{model}"')
        assert said in segue("doctor", expect=1)


def test_doctor_checks_the_settings_and_shows_cooldowns(here):
    cooldowns.begin("account", "codex", "Usage limit reached", time.time() + 600)
    assert "Cooling down for 10m" in segue("doctor")
    put(here / "segue.toml", '[agents.mine]\nagent = "codex"')
    assert "✓ mine" in segue("doctor", "--agent", "mine")
    for text, said in (("modle = 'm'", "Did you mean"), ("agents.codex.fallback = ['cluade']", "'cluade'")):
        put(here / "segue.toml", text)
        assert said in segue("doctor", expect=1)


@pytest.mark.parametrize("command", ["run", "resume", "fork", "demo"])
def test_limits_are_finite_and_above_zero(here, command):
    for flag in ("--max-usd=nan", "--max-usd=0", "--max-seconds=inf", "--max-tokens=1.5", "--max-turns=-1"):
        assert "above 0" in segue(command, flag, expect=2)


def test_limits_reach_the_attempt(here):
    flags = ["--max-usd=.5", "--max-tokens=9", "--max-seconds=2", "--max-turns=3"]
    given = click.Command("run", params=running.shared_options()).make_context("run", flags).params
    options = running.plan_launch(given)[0].options
    assert (options.max_usd, options.max_tokens, options.max_seconds, options.max_turns) == (0.5, 9, 2, 3)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("[project]\r[tool.segue]\rmax_usd = 1\r", "not valid TOML"),
        ("[tool.segue]\nmax_usd =\xa01\n", "NO-BREAK SPACE"),
        ("[tool.segue]\nagent = \u201ccodex\u201d\n", "LEFT DOUBLE QUOTATION MARK"),
    ],
)
def test_settings_that_were_pasted_or_saved_oddly_are_never_passed_over(here, text, problem):
    put(here / "pyproject.toml", text)
    with pytest.raises(UsageError, match=problem):
        load(here)
