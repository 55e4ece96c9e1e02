"""Listening on the loopback address, unless the user names another."""

import contextlib
import errno
import ipaddress
import socket
from typing import Any

import uvicorn

from mlcll.core.errors import MlcllError

_LOOPBACK = "127.0.0.1"
_HIGHEST_PORT = 65535
_RECEIVE_BUFFER = 32 << 10


class PortTakenError(MlcllError):
    """Another port may serve."""


def listen(host: str | None, port: int) -> socket.socket:
    """Port 0 is any free one."""
    if not 0 <= port <= _HIGHEST_PORT:
        raise MlcllError(f"--port must be from 0 to {_HIGHEST_PORT}, got {port}")
    try:
        family = socket.AF_INET6 if ":" in (host or "") else socket.AF_INET
        listener = socket.create_server((host or _LOOPBACK, port), family=family)
    except OSError as error:
        if host and error.errno not in (errno.EADDRINUSE, errno.EACCES):
            raise MlcllError(f"--host {host!r} is no address of this machine ({error.strerror})") from None
        cause = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be used ({error.strerror})"
        raise PortTakenError(f"port {port} {cause}; give another --port") from None
    # Otherwise a reply's body waits 40 ms for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # The server reads what every connection has waiting before any request can be turned away.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER)
    return listener


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def address_of(listener: socket.socket) -> str:
    """As a link, with no path."""
    address = ipaddress.ip_address(listener.getsockname()[0])
    port = listener.getsockname()[1]
    host = socket.gethostname() if address.is_unspecified else f"[{address}]" if address.version == 6 else address
    return f"http://{host}:{port}"


def run_app(app: Any, listener: socket.socket) -> None:
    """Until interrupted. No request is logged."""
    config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=2)
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
