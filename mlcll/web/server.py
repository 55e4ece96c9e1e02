"""Serving the page: on the loopback address, unless the user names another."""

import contextlib
import errno
import importlib.util
import ipaddress
import socket
import threading
from collections.abc import Callable
from pathlib import Path

from mlcll.asking.project import Project
from mlcll.core.errors import MlcllError, warn
from mlcll.evidence.log import AnswerLog
from mlcll.web.link import Link

_LOOPBACK = "127.0.0.1"
_USUAL_PORT, _HIGHEST_PORT = 8377, 65535
_WATCH_SECONDS = 1.0


def reserve_port(host: str | None, port: int | None, log: Path) -> socket.socket:
    """A listening socket. Without `port` it is the one that this log had last, if that is free; 0 is any."""
    if not all(map(importlib.util.find_spec, ("starlette", "uvicorn"))):
        raise MlcllError("--serve needs Starlette and uvicorn: install the ask extra")
    if port is not None and not 0 <= port <= _HIGHEST_PORT:
        raise MlcllError(f"--port must be from 0 to {_HIGHEST_PORT}, got {port}")
    try:
        address = host or _LOOPBACK, (Link.of(log).port or _USUAL_PORT) if port is None else port
        listener = socket.create_server(address, family=socket.AF_INET6 if ":" in address[0] else socket.AF_INET)
    except OSError as error:
        if host and error.errno not in (errno.EADDRINUSE, errno.EACCES):
            raise MlcllError(f"--host {host!r} is no address of this machine ({error.strerror})") from None
        if port is None:
            if Link.of(log).port:
                warn(f"port {address[1]} is in use, so a page that is still open cannot go on; open the new link")
            return reserve_port(host, 0, log)
        cause = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be used ({error.strerror})"
        raise MlcllError(f"port {port} {cause}; give another --port, or none") from None
    # Otherwise a reply's body waits 40 ms for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _watch(log: AnswerLog, stopped: threading.Event) -> None:
    """So that lost lines are put back even if no further answer comes."""
    while not stopped.wait(_WATCH_SECONDS):
        with contextlib.suppress(MlcllError):  # it is being saved; if it stays unreadable, the next answer says so
            log.append([])


def serve_page(
    project: Project, listener: socket.socket, source: str, is_shared: bool, say: Callable[[str], object]
) -> None:
    """Serve until interrupted. On a page that `is_shared`, each person is asked for a name."""
    import uvicorn

    from mlcll.web.site import Site

    session, address = project.session, ipaddress.ip_address(listener.getsockname()[0])
    assert session.log is not None
    session.log.append([])  # fails now if the log cannot be written
    link = Link(Link.of(session.log.path).secret, listener.getsockname()[1])
    try:
        link.keep(session.log.path)
    except OSError as error:
        warn(f"the link cannot be kept in the cache folder ({error}), so a restart will print another")
    stopped = threading.Event()
    threading.Thread(target=_watch, args=(session.log, stopped), daemon=True).start()
    app = Site(project, link.secret, source, needs_names=is_shared).app
    config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=2)
    host = socket.gethostname() if address.is_unspecified else f"[{address}]" if address.version == 6 else address
    say(f"Open http://{host}:{link.port}/{link.secret}/ to answer. Ctrl+C stops.")
    if not address.is_loopback:
        say("Whoever has this link can read the table and answer. It travels unencrypted, unless a proxy adds HTTPS.")
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
    stopped.set()
    project.stop()
    say(f"{project.session.n_answers} answers so far. To learn from them, give `mlcll fit` the same files and flags.")
