"""COCO's JSON files of instances. A picture's labels are the categories of its objects."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mlcll.core.errors import MlcllError, file_error
from mlcll.core.tables import SupervisedTable, check_size
from mlcll.datasets.formats import FileOptions
from mlcll.features.picture_rows import Pictures
from mlcll.tables.text import file_ending, open_binary

ENDINGS = ("coco",)
OPTIONS = ("image",)
_START = re.compile(rb'\W*\{\s*"(info|licenses|images|annotations|categories)"\s*:\s*[\[{]')


def recognises(path: Path, options: FileOptions) -> bool:
    if path.is_dir() or file_ending(path) != "json" or options.labels is not None:
        return False
    with open_binary(path) as file:
        return bool(_START.match(file.read(1000)))


def _folder(path: Path, given: Path | None, first_file: str) -> Path:
    """Return the folder of the pictures.

    COCO keeps annotations/instances_train2017.json beside train2017/. Other tools keep the pictures beside it.
    """
    split = path.name.partition(".")[0].rpartition("_")[2]
    homes = [given] if given else [path.parent, path.parent.parent]
    folders = [home / subfolder for home in homes for subfolder in ("", split, "images", f"images/{split}")]
    for folder in folders:
        if (folder / first_file).is_file():
            return folder
    raise file_error(path, f"its picture {first_file!r} is not in {homes[0]}; name their folder with dataset.image")


def _read_one(path: Path, given: Path | None) -> SupervisedTable:
    try:
        with open_binary(path) as file:
            document = json.load(file)
        categories = sorted(document["categories"], key=lambda category: category["id"])
        columns = {category["id"]: j for j, category in enumerate(categories)}
        rows = {image["id"]: row for row, image in enumerate(document["images"])}
        files = [str(image["file_name"]).replace("\\", "/") for image in document["images"]]
        check_size(path, len(files), 1, len(columns))
        labels = np.zeros((len(files), len(columns)), dtype=bool)
        for number, instance in enumerate(document["annotations"], 1):
            if instance["image_id"] not in rows or instance["category_id"] not in columns:
                raise file_error(path, f"annotation {number} names an image or a category that the file lacks")
            labels[rows[instance["image_id"]], columns[instance["category_id"]]] = True
        names = tuple(str(category["name"]) for category in categories)
    except json.JSONDecodeError as error:
        raise file_error(path, f"is not JSON ({error.msg})", error.lineno) from error
    except (LookupError, TypeError, UnicodeError) as error:
        raise file_error(path, f"is not a COCO file of instances: it lacks or misuses {error}") from error
    if not files or len(rows) < len(files):
        raise file_error(path, "lists two images with one id" if files else "lists no images")
    folder = _folder(path, given, files[0])

    def missing(row: int, cause: str) -> MlcllError:
        return file_error(path, f"image {row + 1}: {cause}")

    return SupervisedTable(Pictures.of("picture", [folder / name for name in files], missing), labels, names)


def read(paths: Sequence[Path], options: FileOptions) -> list[SupervisedTable]:
    """Return a table for each file. `options.image` is the pictures' folder, if they are not in a usual place."""
    return [_read_one(path, Path(options.image).expanduser() if options.image else None) for path in paths]
