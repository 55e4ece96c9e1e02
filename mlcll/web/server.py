"""Serving the page of `mlcll ask`."""

import contextlib
import socket
import threading
from collections.abc import Callable
from pathlib import Path

from mlcll.asking.workspace import Workspace
from mlcll.core.errors import MlcllError, warn
from mlcll.evidence.log import AnswerLog
from mlcll.web.link import Link
from mlcll.web.listening import PortTakenError, address_of, is_loopback, listen, run_app
from mlcll.web.site import Site

_USUAL_PORT = 8377
_WATCH_SECONDS = 1.0


def reserve_port(host: str | None, port: int | None, log: Path) -> socket.socket:
    """Open a listening socket. Without `port`, it takes the one that this log had last, or else any free one."""
    if port is not None:
        return listen(host, port)
    last = Link.of(log).port
    try:
        return listen(host, last or _USUAL_PORT)
    except PortTakenError:
        if last:
            warn(f"port {last} is in use, so a page that is still open cannot go on; open the new link")
        return listen(host, 0)


def _watch(log: AnswerLog, stopped: threading.Event) -> None:
    """Keep checking the log, so that lines which another program overwrote are put back even if no answer comes."""
    while not stopped.wait(_WATCH_SECONDS):
        with contextlib.suppress(MlcllError):  # it is being saved; if it stays unreadable, the next answer says so
            log.append([])


def serve_page(
    workspace: Workspace, listener: socket.socket, source: str, is_shared: bool, say: Callable[[str], object]
) -> None:
    """Serve until interrupted. On a page that `is_shared`, each person is asked for a name."""
    session = workspace.session
    assert session.log is not None
    session.log.append([])  # fails now if the log cannot be written
    link = Link(Link.of(session.log.path).secret, listener.getsockname()[1])
    try:
        link.keep(session.log.path)
    except OSError as error:
        warn(f"the link cannot be kept in the cache folder ({error}), so a restart will print another")
    stopped = threading.Event()
    threading.Thread(target=_watch, args=(session.log, stopped), daemon=True).start()
    app = Site(workspace, link.secret, source, needs_names=is_shared).app
    say(f"Open {address_of(listener)}/{link.secret}/ to answer. Ctrl+C stops.")
    if not is_loopback(listener):
        say("Whoever has this link can read the table and answer. It travels unencrypted, unless a proxy adds HTTPS.")
    run_app(app, listener)
    stopped.set()
    workspace.stop()
    n_answers = workspace.session.history.n_answers
    say(f"{n_answers} answers so far. To learn from them, give `mlcll fit` the same files and flags.")
