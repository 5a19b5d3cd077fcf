"""The policy's verdicts. No command in this file is ever run."""

import time
from pathlib import Path

import pytest
from support import posix_only

from segue.agents.driver import ToolCall
from segue.agents.policy import Policy


class TestPolicy:
    def verdict(self, call, access="edit", directory=Path("/project")):
        policy = Policy(access, directory, ["pytest *", "make test", "mcp__docs__*"] if access == "edit" else [])
        return "refused" if policy.forbids(call) else "allowed" if policy.permits(call) else "asked"

    @pytest.mark.parametrize(
        "line",
        ["pytest", "pytest -q 'a b; c'", "make test", "pytest -q 2>&1 | tail -5", "cd tests && pytest", "git diff"],
    )
    def test_allow_matches(self, line):
        assert self.verdict(ToolCall("command", "Bash", line)) == "allowed"

    @pytest.mark.parametrize(
        "line",
        [
            *[
                "pytest; rm x",
                "pytest && rm x",
                "pytest | sh",
                "pytest & rm x",
                "pytest\nrm x",
                "pytest > x",
                "pytest $(rm x)",
            ],
            *[
                'pytest "`rm x`"',
                "pytest <(rm x)",
                "pytestx",
                "make test install",
                "A=1 pytest",
                "cd .. && pytest",
                "pytest 'open",
            ],
            *["pytest # '\nrm x # '", "find . -delete", "git diff --output=x", "git -c a=b diff", "rm -rf build", ""],
        ],
    )
    def test_allow_must_match_in_full(self, line):
        assert self.verdict(ToolCall("command", "Bash", line)) == "asked"
        assert self.verdict(ToolCall("command", "Bash", line), "read") == "refused"
        assert self.verdict(ToolCall("command", "Bash", line), "full") == "allowed"

    @pytest.mark.parametrize(
        "line",
        [
            "rm -rf /",
            "ls; sudo rm -rf ~/",
            'rm -r "$HOME"',
            "git push origin main --force",
            "git reset --hard",
            "git clean -fdx",
            "mkfs.ext4 /dev/x",
            "rm -rf .git",
            "git switch -f main",
            "bash <<'EOF'\ngit reset --hard\nEOF",
            "cat > notes <<EOF\nNever `git reset --hard`.\nEOF",
            "cat > notes <<'EOF'\ntext\nEOF\ngit reset --hard",
            'git commit -m "Warn of `git clean -f`"',
        ],
    )
    def test_even_full_access_refuses_the_plainly_destructive(self, line):
        assert self.verdict(ToolCall("command", "Bash", line), "full") == "refused"

    @pytest.mark.parametrize(
        "line",
        [
            "cat > s.py <<'EOF'\ndef main():\n    shutdown()\nEOF",
            "cat > notes <<'EOF'\nNever `git reset --hard`.\nEOF",
            "python - <<EOF\nhalt = True\nEOF",
            "git commit -m 'Warn of `git clean -f`'",
        ],
    )
    def test_text_that_only_mentions_harm_is_allowed(self, line):
        assert self.verdict(ToolCall("command", "Bash", line), "full") == "allowed"

    @posix_only
    def test_edits_stay_inside_the_directory(self, here):
        (here / "link").symlink_to(here.parent)
        names = ("a/b.py", "../x", "link/x", ".git/hooks/pre-commit")
        verdicts = [self.verdict(ToolCall("edit", "Write", paths=(here / name,)), directory=here) for name in names]
        assert verdicts == ["allowed", "refused", "refused", "asked"]

    def test_other_tools_are_allowed_by_name(self):
        assert [self.verdict(ToolCall("other", name)) for name in ("mcp__docs__find", "mcp__db__drop")] == [
            "allowed",
            "asked",
        ]


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "work"
    (folder / "sub").mkdir(parents=True)
    for path in (folder / "a.py", folder / "sub/b.py", tmp_path / "secret"):
        path.write_text("x")
    return folder


def judge(call, folder, access="edit", allow=()):
    call = ToolCall("command", "Bash", call) if isinstance(call, str) else call
    policy = Policy(access, folder, allow)
    return "refused" if policy.forbids(call) else "allowed" if policy.permits(call) else "asked"


class TestLooking:
    @pytest.mark.parametrize(
        "line",
        [
            *["cat *.py sub/*.py", "find . -name '*.py'", r"find . -name \*.py", "grep -rn 'a.*b' . 2>/dev/null"],
            *["cd sub && cat b.py", "cd . && git status", "git diff HEAD~1 -- sub", "diff a.py sub/b.py", "ls -la"],
        ],
    )
    def test_inside_needs_nobody(self, folder, line):
        assert [judge(line, folder, access) for access in ("read", "edit")] == ["allowed", "allowed"]

    @pytest.mark.parametrize(
        "line", [r"find . -exe[c] sh x.sh \;", "find . -dele?e", "rg x *", "git diff --o*", "cd sub && git status"]
    )
    def test_what_could_run_a_program_is_not_looking(self, folder, line):
        assert [judge(line, folder, access) for access in ("read", "edit")] == ["refused", "asked"]

    @posix_only
    @pytest.mark.parametrize(
        "line",
        [
            *["cat ~/.ssh/id_rsa", "cat ../secret", "ls /", "cat link", "cat l*", "cat [^a]ink", "cat .*/secret"],
            *["cd sub; cat deep", "cat */d*", "cd none; cat ../secret", "cd; ls", "cd .. && ls", "cat 'a 2>&1 b'"],
            *["grep -R x .", "grep -flink a.py", "grep --file=../secret a.py", "rg -L x", "find -L .", "diff . sub"],
            *["wc --files0-from=a.py", "git diff --no-index a.py ../secret", "grep x ?R ."],
        ],
    )
    def test_outside_is_asked_about(self, folder, line):
        for name in ("link", "sub/deep", "a 2>&1 b"):
            (folder / name).symlink_to(folder.parent / "secret")
        (folder / "-R").touch()
        assert [judge(line, folder, access) for access in ("read", "edit", "full")] == ["asked", "asked", "allowed"]

    def test_an_allowed_command_carries_nothing_else_outside(self, folder):
        assert judge("pytest; cat ~/.aws/credentials", folder, allow=["pytest *"]) == "asked"
        assert judge("pytest tests/../../x.py", folder, allow=["pytest tests/*"]) == "asked"
        assert judge("cat ../secret", folder, allow=["cat *"]) == "allowed"

    @posix_only
    @pytest.mark.parametrize("line", ["A=x.sh rm y", "one sub/*", "two sub/.*", 'cat "\\$x"', "cat a.py\xa0"])
    def test_a_line_is_judged_as_the_shell_will_read_it(self, folder, line):
        for name in ("$x", "a.py\xa0"):
            (folder / name).symlink_to(folder.parent / "secret")
        allow = ["*.sh *", "one sub/?", "two sub/*"]
        assert [judge(each, folder, allow=allow) for each in (line, "two sub/*.py")] == ["asked", "allowed"]

    def test_a_name_that_no_file_can_have_is_refused(self, folder):
        calls = [ToolCall("edit", "Write", paths=(folder / name,)) for name in ("a\0b", "\ud800")]
        assert {judge(call, folder, "full") for call in calls} == {"refused"}

    def test_where_the_shell_starts_counts(self, folder):
        cases = [("ls", "sub"), ("git status", "sub"), ("ls", ".."), ("make", "..")]
        calls = [ToolCall("command", "Bash", line, (folder / place,)) for line, place in cases]
        assert [judge(call, folder, allow=["make"]) for call in calls] == ["allowed", "asked", "asked", "asked"]

    def test_git_is_not_trusted_in_a_directory_laid_out_as_a_repository(self, folder):
        (folder / "HEAD").touch()
        assert judge("git status", folder) == "asked"

    @pytest.mark.parametrize("access", ["read", "edit"])
    def test_a_reading_tool_that_the_agent_asks_about_must_be_named(self, folder, access):
        call = ToolCall("read", "WebFetch")
        assert [judge(call, folder, access, allow) for allow in ([], ["WebFetch"])] == ["asked", "allowed"]

    def test_allow_cannot_make_a_reading_turn_write(self, folder):
        calls = ["touch x", ToolCall("other", "mcp__db__drop"), ToolCall("edit", "Write", paths=(folder / "x",))]
        assert {judge(call, folder, "read", ["touch x", "mcp__*", "Write"]) for call in calls} == {"refused"}


@pytest.mark.parametrize("name", [".GIT/config", ".git", "sub/.git", ".git./config", ".Claude/settings.json"])
def test_control_files_are_asked_about(folder, name):
    assert judge(ToolCall("edit", "Write", paths=(folder / name,)), folder) == "asked"


class TestDestructive:
    @pytest.mark.parametrize(
        "line",
        [
            *["git checkout -- .", "git restore .", "git restore -S -W .", "git stash drop", "git stash clear"],
            *["git push -fu origin main", "git push origin +main", "git -C sub reset --hard", "git clean -xdf"],
            *['bash -c "rm -rf ~"', "sudo -n rm -rf /", "sudo -u root /bin/rm -rf /*", "A=1 rm -rf ${HOME}/"],
            *["sh -ec 'ls; bash -c \"git reset --hard\"'", 'echo "$(rm -rf ~)"', "if true; then reboot; fi"],
            *["# don't\nrm -rf ~ # isn't", "cat x > /dev/sda", "dd if=x of=/dev/sda", "rm -rf \\\n ~"],
        ],
    )
    def test_only_the_exact_line_in_allow_overrides_the_guard(self, folder, line):
        for access in ("edit", "full"):
            assert judge(line, folder, access, ["git *", "rm *", "*"]) == "refused"
            assert judge(line, folder, access, [line]) == "allowed"

    @pytest.mark.parametrize(
        "line",
        [
            *["git checkout -b fix", "git restore a.py", "git restore --staged .", "git stash pop", "git clean -n"],
            *["git push -u origin fix", "git push --force-with-lease", "git commit -m 'Undo; git reset --hard'"],
            *["rm -rf build ~/x", "echo rm -rf /", "grep reboot log", "command -v reboot", "dd if=x of=/dev/null"],
        ],
    )
    def test_everyday_commands_pass(self, folder, line):
        assert judge(line, folder, "full") == "allowed"

    @pytest.mark.parametrize("piece", ["sudo ", "git ", "(", '"', '\\"', "'", "f", "eval ", '"$(', "a/", "\n", "> "])
    @pytest.mark.parametrize("start", ["", 'rm "', "git push -"])
    def test_a_long_line_is_judged_quickly(self, folder, start, piece):
        began = time.process_time()
        judge(start + piece * 30_000 + "!", folder)
        assert time.process_time() - began < 3
