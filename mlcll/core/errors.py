"""The one error type and the one warning type, and the checks that raise them."""

import math
import warnings
from collections.abc import Iterable
from numbers import Integral, Real


class MlcllError(ValueError):
    """Bad input or a bad setting. The message is complete without a traceback."""


class DivergedError(MlcllError):
    """Training gave weights that are not finite, at every learning rate."""


class MlcllWarning(UserWarning):
    """The run goes on, but its result deserves a second look."""


def warn(message: str) -> None:
    warnings.warn(message, MlcllWarning, stacklevel=3)


class RecordSource(str):
    """The name, in messages, of rows that come from no file. Errors then give a record's number, not a line's."""

    __slots__ = ()


def file_error(path: object, cause: str, line: int | None = None) -> MlcllError:
    """Return an error that names the file, the line if there is one, and the cause."""
    unit = "record" if isinstance(path, RecordSource) else "line"
    return MlcllError(f"{path}: {cause}" if line is None else f"{path}, {unit} {line}: {cause}")


def newer_format_error(path: object, version: object, known: int) -> MlcllError:
    return file_error(path, f"has format version {version}, and this mlcll reads up to {known}; upgrade mlcll")


def listed(names: Iterable[object], most: int = 20) -> str:
    """Join names for a message. Beyond the first `most`, they are only counted."""
    texts = [str(name) for name in names]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def require_choice(setting: str, value: object, choices: Iterable[str]) -> None:
    valid = list(choices)
    if value not in valid:
        raise MlcllError(f"unknown {setting} {value!r}; choose from {listed(valid, 40)}")


def require_integer(setting: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise MlcllError(f"{setting} must be a whole number of {least} or more, got {value!r}")


def require_number(setting: str, value: object, least: float = -math.inf, most: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise MlcllError(f"{setting} must be a finite number, got {value!r}")
    if not least <= float(value) <= most:
        span = f"{least:g} or more" if most == math.inf else f"from {least:g} to {most:g}"
        raise MlcllError(f"{setting} must be {span}, got {value!r}")


def require_positive(setting: str, value: float) -> None:
    require_number(setting, value)
    if value <= 0:
        raise MlcllError(f"{setting} must be above 0, got {value!r}")
