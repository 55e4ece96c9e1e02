"""PASCAL VOC's folders. A picture's labels are the classes of its objects that are not marked difficult."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from mlcll.core.errors import MlcllError, file_error
from mlcll.core.tables import SupervisedTable
from mlcll.datasets.formats import FileOptions
from mlcll.features.picture_rows import Pictures
from mlcll.tables.text import read_lines

ENDINGS = ("voc",)
OPTIONS = ()


def _home(path: Path) -> Path | None:
    """Return the folder that holds Annotations: the path itself, or the one above ImageSets/Main/train.txt."""
    parents = path.resolve().parents
    if path.is_dir():
        home = path
    elif path.suffix == ".txt" and len(parents) > 2:
        home = parents[2]
    else:
        return None
    return home if (home / "Annotations").is_dir() else None


def recognises(path: Path, options: FileOptions) -> bool:
    return _home(path) is not None and (path.is_dir() or "ImageSets" in path.resolve().parts)


def _annotation_files(path: Path, home: Path) -> list[Path]:
    if path.is_dir():
        return sorted((home / "Annotations").glob("*.xml"))
    files = []
    for number, line in enumerate(read_lines(path), 1):
        if words := line.split():  # the list of one class has a second word, 1 or -1
            files.append(home / "Annotations" / f"{words[0]}.xml")
            if not files[-1].is_file():
                raise file_error(path, f"there is no {files[-1]}", number)
    return files


def _picture_and_classes(file: Path) -> tuple[Path, set[str]]:
    try:
        root = ElementTree.parse(file).getroot()
    except ElementTree.ParseError as error:
        raise file_error(file, f"is not XML ({error})", error.position[0]) from error
    objects = (element for element in root.findall("object") if (element.findtext("difficult") or "").strip() != "1")
    classes = {(element.findtext("name") or "").strip() for element in objects}
    if "" in classes:
        raise file_error(file, "an object has no name")
    pictures = [
        file.parents[1] / "JPEGImages" / name
        for name in (f"{file.stem}.jpg", (root.findtext("filename") or "").strip())
    ]
    return next((picture for picture in pictures if picture.is_file()), pictures[0]), classes


def read(paths: Sequence[Path], options: FileOptions) -> list[SupervisedTable]:
    """Return a table for each path, which is a whole VOC folder or one of its lists of pictures."""
    by_path = []
    for path in paths:
        home = _home(path)
        files = _annotation_files(path, home) if home else []
        if not files:
            raise file_error(path, "is no VOC folder with XML files in Annotations, nor a list in its ImageSets/Main")
        by_path.append((files, list(map(_picture_and_classes, files))))
    names = tuple(sorted({name for _, rows in by_path for _, classes in rows for name in classes}))

    def table(files: list[Path], rows: list[tuple[Path, set[str]]]) -> SupervisedTable:
        def missing(row: int, cause: str) -> MlcllError:
            return file_error(files[row], cause)

        labels = np.array([[name in classes for name in names] for _, classes in rows], dtype=bool)
        return SupervisedTable(Pictures.of("picture", [picture for picture, _ in rows], missing), labels, names)

    return [table(files, rows) for files, rows in by_path]
