"""Who may ask, and what a page may do. Every request passes through here first."""

from __future__ import annotations

import hmac

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from segue.web.address import Address

LARGEST_REQUEST = 1_000_000
NOTHING_ELSE = (
    "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
"""With no Trusted Types, the browser refuses to read any string as HTML."""
_HEADERS = {
    "content-security-policy": (
        f"script-src 'self'; style-src 'self'; connect-src 'self'; frame-ancestors 'none'; {NOTHING_ELSE}"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}


def refusal(status: int, message: str, code: str) -> JSONResponse:
    return JSONResponse({"error": message.encode(errors="replace").decode(), "code": code}, status)


class Safety:
    def __init__(self, app: ASGIApp, address: Address) -> None:
        self._app, self._address, self._credentials = app, address, f"Bearer {address.token}".encode()
        self._hosts = (f"127.0.0.1:{address.port}", f"localhost:{address.port}")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_api = scope["path"].startswith("/api/")
        objection = self._objection(Headers(scope=scope), is_api)
        added = _HEADERS | {"cache-control": "no-store" if is_api else "no-cache"}
        if is_api:
            added |= {"segue-salt": self._address.salt} if objection else {"segue-key": self._address.key}

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(added)
            await send(message)

        await (objection or self._app)(scope, receive, send_with_headers)

    def _objection(self, headers: Headers, is_api: bool) -> JSONResponse | None:
        # Another site can point a name of its own at this machine, but it cannot choose these two headers.
        if (host := headers.get("host")) not in self._hosts:
            return refusal(403, f"The dashboard answers only at http://{self._hosts[0]}.", "host")
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return refusal(403, "The dashboard answers only its own pages.", "origin")
        if is_api and not hmac.compare_digest(headers.get("authorization", "").encode(), self._credentials):
            return refusal(401, "The token is missing or old. Open the address that `segue ui` prints.", "token")
        if "transfer-encoding" in headers:
            return refusal(411, "A request must state its length.", "too_large")
        if int(headers.get("content-length", 0)) > LARGEST_REQUEST:
            return refusal(413, f"A request has up to {LARGEST_REQUEST:,} bytes. Put long text in a file.", "too_large")
        return None
