"""Ways of putting steps together. The names here are for those who write their own: docs/patterns.md lists them."""

from segue.patterns.common import converted, described, paragraphs, suggestion, tagged, whole_number
from segue.patterns.documents import Document, is_version
from segue.patterns.plain_yaml import Place

__all__ = [
    "Document",
    "Place",
    "converted",
    "described",
    "is_version",
    "paragraphs",
    "suggestion",
    "tagged",
    "whole_number",
]
