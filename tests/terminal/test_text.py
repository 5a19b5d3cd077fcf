import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segue.terminal.text import clean, duration, excerpt, one_line, write


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[31mred\x1b[0m\x1b[2J", "red"),
        ("a\x1b]0;title\x07b\x1b]52;c;ZXZpbA==\x1b\\c", "abc"),
        ("a\x1b]never ended\nb", "a\nb"),
        ("a\x9b2Jb\x1bcc\x00\x08", "abc"),
        ("10%\r20%\r\ndone", "10%\n20%\ndone"),
        ("a\u202eb\ud800", "ab"),
        ("[bold]é 日本\tx", "[bold]é 日本  x"),
    ],
)
def test_clean_leaves_only_text(text, shown):
    assert clean(text) == shown


@given(st.text(st.sampled_from("\x1b\x9b\x07\r\n\t[]\\;0mPa") | st.characters()))
def test_no_control_character_survives(text):
    assert not [c for c in clean(text) if c != "\n" and (c < " " or "\x7f" <= c <= "\x9f")]
    assert "\n" not in one_line(text)


def test_an_excerpt_says_what_it_left_out():
    assert excerpt("a\nb\n", 2) == ["a", "b"]
    assert excerpt("a\nb\ncd", 2) == ["a", "b", "… 3 more characters"]
    assert excerpt("a\nb\ncd\n", 1, tail=True) == ["… 4 earlier characters", "cd"]
    assert excerpt("x" * 1_000_000, 1) == ["x" * 120, "… 999,880 more characters"]


def test_durations_round_into_the_next_unit():
    assert [duration(s) for s in (0.004, 1.26, 59.99, 3725)] == ["4ms", "1.3s", "1m 00s", "1h 02m"]


def test_an_ascii_stream_gets_ascii_symbols():
    stream = io.TextIOWrapper(raw := io.BytesIO(), encoding="ascii")
    write(stream, "✓ a │ é")
    assert raw.getvalue() == b"+ a | ?"
