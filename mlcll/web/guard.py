"""Keeping others out. Any account on the machine can reach a port, and so can any page in a browser."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LARGEST_BODY = 1 << 16
_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


def _page(path: str, secret: str) -> str | None:
    """Return the part of the path after the secret, or None if it lacks that. A proxy may have put a prefix first."""
    parts = path.split("/")
    for place, part in enumerate(parts):
        if secrets.compare_digest(part.encode(), secret.encode()):
            return "/".join(["", *parts[place + 1 :]])
    return None


def _refusal(scope: Scope, page: str | None) -> tuple[str, int] | None:
    """Return the text and the status with which to refuse the request, or None to let it in.

    The headers Host and Origin prove nothing behind a proxy. The secret does their job: no other site can know it.
    """
    headers = Headers(scope=scope)
    if page is None:
        return "Open the whole link that mlcll ask printed.", 403
    follows_link = page in ("", "/") and headers.get("sec-fetch-dest") == "document"
    if headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not follows_link:
        return "Requests from other sites are refused.", 403
    if scope["method"] == "POST":
        # No form can send this type, and a script on another site may not without asking first.
        if headers.get("content-type", "").partition(";")[0].strip() != "application/json":
            return "Send application/json.", 415
        length = headers.get("content-length", "")
        if not length.isdecimal() or int(length) > _LARGEST_BODY:
            return f"Send a Content-Length of at most {_LARGEST_BODY}.", 413
    return None


class Guard:
    """ASGI middleware that lets in only requests with the secret in their path.

    A cookie would not do, as the browser would also send it to other people's servers on this machine.
    """

    def __init__(self, app: ASGIApp, secret: str) -> None:
        self._app = app
        self._secret = secret

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._app
        if scope["type"] == "http":
            page = _page(scope["path"], self._secret)
            if refusal := _refusal(scope, page):
                app = PlainTextResponse(*refusal)
            elif not page:  # add the slash, by a relative redirect, as only the browser knows the whole address
                app = RedirectResponse(f"{self._secret}/")
            scope = {**scope, "path": page, "root_path": ""}
        await app(scope, receive, send_with_headers)
