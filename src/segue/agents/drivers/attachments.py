"""Files that go with a prompt."""

from __future__ import annotations

import base64
from collections.abc import Sequence

from segue.agents.driver import Attachment
from segue.agents.errors import Unsupported

IMAGES = ("image/gif", "image/jpeg", "image/png", "image/webp")
PDF = "application/pdf"


def check(files: Sequence[Attachment], title: str, takes: Sequence[str]) -> None:
    for file in files:
        if file.media_type not in takes:
            raise Unsupported(
                f"{title} cannot be sent {file.name} ({file.media_type}). It takes {', '.join(takes)}. "
                "Convert the file, or put it in the agent's directory and name it in the prompt."
            )


def encoded(file: Attachment) -> str:
    return base64.b64encode(file.data).decode()
