"""Text as the words that it is matched by, in any script."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Iterator

# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no space between words, and Korean none before a particle.
_UNSPACED = (
    "\u0e01-\u0eff\u1000-\u1049\u1780-\u17d3\u3005\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\U00020000-\U000323af"
)
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # Their vowel signs are no letters to `re`.
_RUNS = re.compile(f"([{_UNSPACED}]+)|((?:[^\\W_{_UNSPACED}]|[{_INDIC}])+)")
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u0652]")
_CAMEL_HUMP = re.compile("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_SIGNED = re.compile(r"(?<![a-z\d])([a-z])(\+\+|#(?![a-z\d]))", re.IGNORECASE)
"""Names such as C++ and F#, which are nothing without their signs."""
_ENDING = re.compile("(?<=[a-z]{3})(ies|ied|ings?|ed|es|(?<![su])s|e|y)$")
_UNPRINTABLE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufeff\ufffe\uffff]")

_COMMON_WORDS = """
    about after all also always an and any are as at be because been before being both but by can cannot could did
    do does doesn don each for from get got had has have he her here his how if in into is isn it its just may me more
    most must my need never new no none not now of on once one only or other our out over please same shall she should
    so some still such than that the their them then there these they this those to too under until up us very was we
    were what when where which while who why will with without would yet you your
    add make run use work
    assert assertion assertionerror call cause code def error exit expected fail failure false file fix last line pass
    py recent return self test traceback true
    一个 这个 那个 这些 我们 你们 他们 可以 没有 不是 就是 因为 所以 但是 如果 什么 怎么 需要 使用 时候 进行 已经
    问题 错误 失败 测试 修复
    です ます ませ せん まし した して てい いる いま する され れた れる ない こと この その から ため ある あり
    りま しま 失敗 니다 습니 합니 입니 에서 으로 하는 있습 없습 했습 실패 오류
"""
_IDLE_LETTERS = frozenset("aist")
"""As in "a", "I", "it's" and "don't"."""
_PARTICLES = frozenset("的了是在和与也都就我你他它这那のはをがにでともへや")


def plain(text: str) -> str:
    """Without what a reader would not see: colours, control characters and stray kinds of space."""
    if text.isascii() and text.isprintable():
        return text.rstrip()
    text = _UNPRINTABLE.sub("", text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " "))
    return "\n".join(map(str.rstrip, unicodedata.normalize("NFC", text).split("\n")))


def words(text: str, *, characters: bool = False) -> Iterator[str]:
    """Its words, in order and in one spelling.

    Where a script does not mark words, each pair of characters stands for one. With `characters`, so does each
    character, which lets a query of a single one find it.
    """
    text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", plain(text))))
    text = _SIGNED.sub(lambda name: name[1].lower() + ("sharp " if name[2] == "#" else "plusplus "), text)
    for unspaced, word in _RUNS.findall(text):
        if word:
            yield from _spellings(word)
            continue
        yield from (unspaced[at : at + 2] for at in range(len(unspaced) - 1))
        if characters or len(unspaced) == 1:
            yield from unspaced


def keywords(text: str, *, characters: bool = False, short: bool = False) -> list[str]:
    """Its words, less those that say nothing of what it is about.

    Single letters and small numbers are mostly noise, such as line numbers, so they count only with `short`.
    """
    found: list[str] = []
    for piece in plain(text).split():
        found += (_of_common_piece if len(piece) < 40 else _of_piece)(piece, characters, short)
    return found


def _of_piece(piece: str, characters: bool, short: bool) -> tuple[str, ...]:
    is_one_word = piece.isascii() and piece.isalnum()  # As most are.
    found = _spellings(piece) if is_one_word else words(piece, characters=characters)
    return tuple(word for word in found if _is_telling(word, short))


_of_common_piece = functools.lru_cache(1 << 16)(_of_piece)


@functools.lru_cache(1 << 16)
def _spellings(word: str) -> tuple[str, ...]:
    """`TimeoutError` is also `timeout` and `error`. `parses`, `parsed` and `parsing` are all `pars`."""
    spellings = dict.fromkeys([word, *_CAMEL_HUMP.split(word)])
    return tuple(_ENDING.sub("", each.casefold()) for each in spellings)


_COMMON = frozenset(words(_COMMON_WORDS)) | {"used", "uses", "using", "running"}


@functools.lru_cache(1 << 16)
def _is_telling(word: str, short: bool) -> bool:
    if word.isascii() and len(word) < (3 if word.isdigit() else 2):
        return short and word not in _IDLE_LETTERS
    return word not in _COMMON and not _PARTICLES.issuperset(word) and not word.startswith(("的", "を"))
