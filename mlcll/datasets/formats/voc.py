"""PASCAL VOC's folders. A picture's labels are the classes of its objects that are not marked difficult."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from mlcll.core.errors import MlcllError, file_error
from mlcll.core.tables import SupervisedTable
from mlcll.datasets.formats import FileOptions
from mlcll.features.picture_rows import Pictures

ENDINGS = ("voc",)
OPTIONS = ()


def _home(path: Path) -> Path | None:
    """The folder with Annotations in it: the path itself, or that of ImageSets/Main/train.txt."""
    candidates = [path] if path.is_dir() else path.resolve().parents[2:3] if path.suffix == ".txt" else []
    return next((own for own in candidates if (own / "Annotations").is_dir()), None)


def recognises(path: Path, options: FileOptions) -> bool:
    return _home(path) is not None and (path.is_dir() or "ImageSets" in path.resolve().parts)


def _annotation_files(path: Path, home: Path) -> list[Path]:
    if path.is_dir():
        return sorted((home / "Annotations").glob("*.xml"))
    files = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1):
        for name in line.split()[:1]:
            files.append(home / "Annotations" / f"{name}.xml")
            if not files[-1].is_file():
                raise file_error(path, f"there is no {files[-1]}", number)
    return files


def _picture_and_classes(file: Path) -> tuple[Path, set[str]]:
    try:
        root = ElementTree.parse(file).getroot()
    except ElementTree.ParseError as error:
        raise file_error(file, f"is not XML ({error})", error.position[0]) from error
    objects = (own for own in root.findall("object") if (own.findtext("difficult") or "").strip() != "1")
    if "" in (classes := {(own.findtext("name") or "").strip() for own in objects}):
        raise file_error(file, "an object has no name")
    pictures = [
        file.parents[1] / "JPEGImages" / name
        for name in (f"{file.stem}.jpg", (root.findtext("filename") or "").strip())
    ]
    return next((picture for picture in pictures if picture.is_file()), pictures[0]), classes


def read(paths: Sequence[Path], options: FileOptions) -> list[SupervisedTable]:
    """A path is a whole folder, or one of its lists of pictures."""
    by_path = []
    for path in paths:
        if not (home := _home(path)) or not (files := _annotation_files(path, home)):
            raise file_error(path, "is no VOC folder with XML files in Annotations, nor a list in its ImageSets/Main")
        by_path.append((files, list(map(_picture_and_classes, files))))
    names = tuple(sorted({name for _, rows in by_path for _, classes in rows for name in classes}))

    def table(files: list[Path], rows: list[tuple[Path, set[str]]]) -> SupervisedTable:
        def missing(row: int, cause: str) -> MlcllError:
            return file_error(files[row], cause)

        labels = np.array([[name in classes for name in names] for _, classes in rows], dtype=bool)
        return SupervisedTable(Pictures.of("picture", [picture for picture, _ in rows], missing), labels, names)

    return [table(*own) for own in by_path]
