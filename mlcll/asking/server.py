"""Serving the page on the loopback address."""

import contextlib
import errno
import importlib.util
import socket
from collections.abc import Callable

from mlcll.asking.refitter import Refitter
from mlcll.asking.session import Session
from mlcll.core.errors import MlcllError

_LOOPBACK = "127.0.0.1"
# The same each time, so that a page left open finds a restarted server.
_USUAL_PORT, _HIGHEST_PORT = 8377, 65535


def reserve_port(port: int | None) -> socket.socket:
    """A listening socket. Without `port` it is the usual one if that is free; 0 is any."""
    if not all(map(importlib.util.find_spec, ("starlette", "uvicorn"))):
        raise MlcllError("--serve needs Starlette and uvicorn: install the ask extra")
    if port is not None and not 0 <= port <= _HIGHEST_PORT:
        raise MlcllError(f"--port must be from 0 to {_HIGHEST_PORT}, got {port}")
    try:
        listener = socket.create_server((_LOOPBACK, _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return reserve_port(0)
        cause = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be used ({error.strerror})"
        raise MlcllError(f"port {port} {cause}; give another --port, or none") from None
    # Otherwise a reply's body waits 40 ms for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve_page(session: Session, listener: socket.socket, say: Callable[[str], object]) -> None:
    """Serve until interrupted."""
    import uvicorn

    from mlcll.asking.site import Site

    assert session.log is not None
    session.log.make_writable()
    refitter = Refitter(session)
    config = uvicorn.Config(Site(session, refitter).app, log_level="warning", ws="none", timeout_graceful_shutdown=2)
    say(f"Open http://{_LOOPBACK}:{listener.getsockname()[1]}/ to answer. Ctrl+C stops.")
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
    refitter.stop()
    say(f"{session.n_answers} answers so far. To learn from them, give `mlcll fit` the same files and flags.")
