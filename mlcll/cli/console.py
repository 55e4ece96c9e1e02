"""Errors and warnings as single lines."""

import io
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mlcll.core.errors import MlcllError, MlcllWarning

BAD_INPUT = 2
INTERRUPTED = 130
PIPE_CLOSED = 141


def show_warning(message: object) -> None:
    sys.stdout.flush()
    print(f"warning: {message}", file=sys.stderr)


@contextmanager
def plain_messages() -> Iterator[None]:
    """Turn our errors into one line and an exit status. Anything else is a bug and keeps its traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    show_other_warning = warnings.showwarning
    already_shown = set()

    def show(message: Warning | str, category: type[Warning], *details: Any, **more: Any) -> None:
        if not issubclass(category, MlcllWarning):
            show_other_warning(message, category, *details, **more)
        elif str(message) not in already_shown:
            already_shown.add(str(message))
            show_warning(message)

    try:
        with warnings.catch_warnings(action="always", category=MlcllWarning):
            warnings.showwarning = show
            yield
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(PIPE_CLOSED)
    except (MlcllError, MemoryError, OSError) as error:
        sys.stdout.flush()
        cause = f"out of memory ({error})" if isinstance(error, MemoryError) else str(error)
        print(f"error: {' '.join(cause.splitlines())}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(INTERRUPTED)
