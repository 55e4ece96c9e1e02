"""Keeping others out. Any account on the machine can reach a local port, and so can any page in a browser."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_OWN_NAMES = ("127.0.0.1", "localhost")
_LARGEST_BODY = 1 << 16
_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


def _refusal(scope: Scope, secret: str) -> tuple[str, int] | None:
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    name, _, port = host.lower().partition(":")  # any port, so that a tunnel works
    if name not in _OWN_NAMES or not (port or "0").isdecimal():
        return "This server answers only to 127.0.0.1 and localhost.", 400
    given, _, page = scope["path"].removeprefix("/").partition("/")
    if not secrets.compare_digest(given.encode(), secret.encode()):
        return "Open the whole link that mlcll ask printed.", 403
    follows_link = not page and headers.get("sec-fetch-dest") == "document"
    is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not follows_link
    if is_foreign or headers.get("origin", f"http://{host}") != f"http://{host}":
        return "Requests from other sites are refused.", 403
    if scope["method"] == "POST":
        # No form can send this type, and a script on another site may not without asking first.
        if headers.get("content-type", "").partition(";")[0].strip() != "application/json":
            return "Send application/json.", 415
        if not (length := headers.get("content-length", "")).isdecimal() or int(length) > _LARGEST_BODY:
            return f"Send a Content-Length of at most {_LARGEST_BODY}.", 413
    return None


class Guard:
    """ASGI middleware. The secret starts every path: a cookie would also go to others' servers on this machine."""

    def __init__(self, app: ASGIApp, secret: str) -> None:
        self._app, self._secret = app, secret

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = _refusal(scope, self._secret) if scope["type"] == "http" else None
        await (PlainTextResponse(*refusal) if refusal else self._app)(scope, receive, send_with_headers)
