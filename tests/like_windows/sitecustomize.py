"""On PYTHONPATH, this takes from each Python process what Windows lacks. It needs Linux's /proc."""

import _multiprocessing  # noqa: F401 (these pick their code by what `os` has, and would take Windows' own)
import mimetypes
import multiprocessing.connection  # noqa: F401
import os
import shutil
import subprocess  # noqa: F401
import uuid  # noqa: F401
from contextlib import suppress


def _is_open(path):
    for number in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            if os.readlink(f"/proc/self/fd/{number}") == os.path.abspath(path):
                return True
    return False


def _unless_open(function):
    def guarded(*paths, **keywords):
        if not keywords and any(map(_is_open, paths)):
            raise PermissionError(13, "The file is being used by another process", str(paths[-1]))
        return function(*paths, **keywords)

    return guarded


os.replace, os.rename = _unless_open(os.replace), _unless_open(os.rename)
for name in ("chown", "fchown", "lchown", "fork", "forkpty", "killpg", "sched_getaffinity"):
    delattr(os, name)
del shutil.chown
mimetypes.add_type("text/plain", ".js")
