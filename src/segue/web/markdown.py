"""Markdown as a tree of plain elements. It has no HTML, no links and no images, so it can do nothing but be read."""

from __future__ import annotations

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

Element = str | list["Element"]
"""Text, or a tag followed by what is inside it."""

_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])


def parse(text: str) -> Element:
    try:
        return _element(SyntaxTreeNode(_PARSER.parse(text)))
    except RecursionError:  # The parser limits how deep blocks nest, but not emphasis.
        return ["pre", text]


def _element(node: SyntaxTreeNode) -> Element:
    inside = [_element(child) for child in node.children]
    match node.type:
        case "text":
            return node.content
        case "softbreak":
            return "\n"
        case "code_inline":
            return ["code", node.content]
        case "fence" | "code_block":
            return ["pre", node.content]
        case "link" | "image":
            target = str(node.attrs.get("href") or node.attrs.get("src") or "")
            return ["span", *inside, "" if inside == [target] else f" ({target})"]
        case "root":
            return ["div", *inside]
    return ["span" if node.hidden or not node.tag else node.tag, *inside]
