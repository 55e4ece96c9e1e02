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
    """This port cannot be used, but another one might do."""


def listen(host: str | None, port: int) -> socket.socket:
    """Open a listening socket. Port 0 stands for any free port."""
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
    # A small buffer bounds the memory: the server reads what each connection has waiting before it can refuse any.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER)
    return listener


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def address_of(listener: socket.socket) -> str:
    """Return the listener's address as a URL with no path."""
    address = ipaddress.ip_address(listener.getsockname()[0])
    port = listener.getsockname()[1]
    if address.is_unspecified:
        host = socket.gethostname()
    elif address.version == 6:
        host = f"[{address}]"
    else:
        host = str(address)
    return f"http://{host}:{port}"


def run_app(app: Any, listener: socket.socket) -> None:
    """Serve the app until interrupted. No request is logged."""
    config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=2)
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
