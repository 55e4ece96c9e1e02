"""Writing files safely, and finding the ones that ship with the package."""

import csv
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from mlcll.errors import file_error, require_choice


def conf_dir() -> Path:
    """The config groups: inside an installed package, beside it in a checkout."""
    package = Path(__file__).resolve().parent
    return package / "conf" if (package / "conf").is_dir() else package.parent / "conf"


@contextmanager
def atomic_file(path: Path, mode: str = "w") -> Iterator[IO[Any]]:
    """A file that takes the place of `path` only once it is complete."""
    partial = path.parent / f".{uuid.uuid4().hex}.partial"
    text: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": ""}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(partial, mode, **text) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise file_error(path, f"cannot be written ({error.strerror or error})") from error


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text)


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@")):
        return text if text[0] == "-" and text[1:].isdecimal() else "'" + text
    return text


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with atomic_file(path) as file:
        csv.writer(file).writerows(
            [spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
        )


def conf_names(group: str) -> list[str]:
    return sorted(path.stem for path in (conf_dir() / group).glob("*.yaml"))


def conf_entry(group: str, name: str) -> dict[str, Any]:
    """One shipped config file, for callers that have no Hydra."""
    import yaml

    require_choice(group, name, conf_names(group))
    return dict(yaml.safe_load((conf_dir() / group / f"{name}.yaml").read_text(encoding="utf-8")))
