"""Mulan and MEKA ARFF files. liac-arff splits the values; their meaning is decided here."""

import math
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import metadata, util
from itertools import chain
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from scipy import sparse

from mlcll.core.errors import MlcllError, file_error, listed, warn
from mlcll.core.sparse_rows import SparseRows
from mlcll.core.tables import FLOAT32_MAX, SupervisedTable, check_size, compact, join_columns
from mlcll.datasets.cache import cached
from mlcll.datasets.formats import FileOptions
from mlcll.tables.text import read_lines

ENDINGS = ("arff",)
OPTIONS = ("labels", "xml", "encoding")
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_QUOTED_OR_COMMENT = re.compile(rf"({_QUOTED})|%.*")
_ROW_WEIGHT = re.compile(r",\s*\{\s*[\d.eE+-]+\s*\}$")
_MEKA_COUNT = re.compile(r"-C\s+(-?\d{1,9})\b")
_TRUTH = {"0": 0.0, "no": 0.0, "false": 0.0, "n": 0.0, "1": 1.0, "yes": 1.0, "true": 1.0, "y": 1.0}
_QUOTED_OR_GAP = re.compile(rf"({_QUOTED})|\s*,\s*|\s+")
_SPARSE_PAIR = re.compile(rf"(\d+\s+(?:{_QUOTED}|[^\s,]+))[\s,]*")
_LIAC_ALSO_RAISES = (ValueError, IndexError, KeyError, TypeError)


@cache
def _liac() -> Any:
    """Return liac-arff's module.

    `import arff` would find PyPI's unrelated `arff` package first, where both are installed.
    """
    path = str(metadata.distribution("liac-arff").locate_file("arff.py"))
    spec = util.spec_from_file_location("liac_arff", path)
    if not (spec and spec.loader and Path(path).is_file()):
        raise MlcllError("liac-arff is damaged; run: pip install --force-reinstall liac-arff")
    module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _with_commas(values: str) -> str:
    """Return the values with commas between them, since Weka also takes tabs and spaces."""
    values = values.strip()
    return _QUOTED_OR_GAP.sub(lambda match: match[1] or ",", values) if len(values.split(None, 1)) > 1 else values


@dataclass
class _Attribute:
    name: str
    kind: str  # number, binary, category or unused
    codes: dict[str, float] = field(default_factory=dict)  # by declared value, in declared order

    def parse(self, value: str | None) -> float:
        if self.kind == "unused":
            return 0.0
        if value is None:
            return math.nan
        if value in self.codes:
            return self.codes[value]
        try:
            number = float(value)
        except ValueError:
            expected = f"one of {listed(self.codes)}" if self.codes else "a number"
            raise ValueError(f"{value!r} in {self.name!r} is not {expected}") from None
        if abs(number) > FLOAT32_MAX:
            raise ValueError(f"{value!r} in {self.name!r} is infinite or too large")
        if self.codes and f"{number:g}" not in self.codes:
            raise ValueError(f"{value!r} in {self.name!r} is not one of {listed(self.codes)}")
        return self.codes[f"{number:g}"] if self.codes else number


def _statements(path: Path, encoding: str | None) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(read_lines(path, encoding), 1):
        if "%" in line:
            line = _QUOTED_OR_COMMENT.sub(lambda match: match[1] or "", line)
        if line := line.strip():
            yield number, line


def _attribute(line: str) -> _Attribute:
    match = _ATTRIBUTE.fullmatch(line)
    if not match:
        raise ValueError("expected @attribute with a name and a type, or @data")
    name = match[1][1:-1] if match[1][0] in "'\"" else match[1]
    kind = match[2].split()[0].lower()
    if kind in ("numeric", "real", "integer"):
        return _Attribute(name, "number")
    if kind in ("string", "date"):
        return _Attribute(name, "unused")
    arff = _liac()
    declared = re.sub(r"(?<=^\{).*(?=\}$)", lambda inner: _with_commas(inner[0]), match[2])
    try:
        values = arff.loads(f"@relation r\n@attribute a {declared}\n@data\n")["attributes"][0][1]
    except (arff.ArffException, *_LIAC_ALSO_RAISES):
        values = None
    if not values or not isinstance(values, list) or None in values:
        raise ValueError(f"{name!r} has the unreadable type {match[2]!r}")
    truth = {value: _TRUTH.get(value.lower(), math.nan) for value in values}
    if set(truth.values()) == {0.0, 1.0}:
        return _Attribute(name, "binary", truth)
    return _Attribute(name, "category", {value: float(code) for code, value in enumerate(truth)})


def _header(path: Path, statements: Iterator[tuple[int, str]]) -> tuple[str, list[_Attribute]]:
    relation = ""
    attributes: dict[str, _Attribute] = {}
    for number, line in statements:
        if line.lower().startswith("@relation"):
            relation = line
        elif line.lower() == "@data" and attributes:
            return relation, list(attributes.values())
        else:
            try:
                attribute = _attribute(line)
            except ValueError as error:
                raise file_error(path, str(error), number) from None
            if attributes.setdefault(attribute.name, attribute) is not attribute:
                raise file_error(path, f"the attribute {attribute.name!r} is declared twice", number)
    raise file_error(path, "has no @data section")


class _Splitter:
    """Feeds liac-arff a line at a time, so that rows of both kinds can mix and errors have a line."""

    def __init__(self, width: int) -> None:
        self._width = width
        arff = _liac()
        self._next_line: deque[str] = deque()
        header = ["@relation r", *(f"@attribute a{j} string" for j in range(width)), "@data"]
        self._dense, self._sparse = (
            arff.load(chain(header, iter(self._next_line.popleft, None)), return_type=kind)["data"]
            for kind in (arff.DENSE_GEN, arff.LOD_GEN)
        )

    def split(self, line: str) -> dict[int, Any]:
        line = _ROW_WEIGHT.sub("", line) if line.endswith("}") else line
        if not line:
            raise ValueError("the row has a weight and no values")
        is_sparse = line.startswith("{")
        if not is_sparse:
            line = _with_commas(line)
        elif len(line.replace(",", " ").split()) > 2 * (line.count(",") + 1):  # some pairs have no comma between them
            line = "{" + _SPARSE_PAIR.sub(r"\1,", line[1:-1]).strip(", \t") + line[-1]
        self._next_line.append(line)
        try:
            values = next(self._sparse) if is_sparse else dict(enumerate(next(self._dense)))
        except (_liac().ArffException, *_LIAC_ALSO_RAISES):
            raise ValueError(f"the row does not match the {self._width} declared attributes") from None
        if is_sparse and values and len(values) <= re.sub(_QUOTED, "", line).count(","):
            raise ValueError("the row names an attribute twice")
        return values


def _xml_labels(xml: Path, names: list[str]) -> list[int]:
    try:
        nodes = ElementTree.fromstring("".join(read_lines(xml)).lstrip()).iter()
    except ElementTree.ParseError as error:
        raise file_error(xml, f"is not valid XML ({error})") from None
    wanted = [node.get("name", "") for node in nodes if node.tag.rpartition("}")[2] == "label"]
    columns = {re.sub(r"\\(.)", r"\1", name): j for j, name in enumerate(names)}
    columns |= {name: j for j, name in enumerate(names)}
    if absent := [name for name in wanted if name not in columns]:
        raise file_error(xml, f"names labels that the ARFF file lacks: {listed(absent)}")
    return sorted({columns[name] for name in wanted})


def find_xml(path: Path) -> Path | None:
    """Return the label file beside an ARFF file: x.xml serves x.arff, x-train.arff and x.arff.gz."""
    stem = re.sub(r"\.arff(\.\w+)?$", "", path.name.lower())
    stems = (stem, re.sub(r"[-_.](train|test|sparse)\w*$", "", stem))
    beside = {file.stem.lower(): file for file in path.parent.glob("*.[xX][mM][lL]")}
    return next((beside[name] for name in stems if name in beside), None)


def _label_columns(path: Path, relation: str, names: list[str], labels: Path | int | None) -> list[int]:
    if isinstance(labels, Path):
        return _xml_labels(labels, names)
    if labels is None:
        meka = _MEKA_COUNT.search(relation)
        if not meka:
            raise file_error(path, "has no XML file beside it and no -C in @relation; set dataset.labels")
        labels = int(meka[1])
    if not 0 < abs(labels) < len(names):
        raise file_error(path, f"cannot have {abs(labels)} labels among its {len(names)} attributes")
    return list(range(labels) if labels > 0 else range(len(names) + labels, len(names)))


def _rows(
    path: Path, statements: Iterator[tuple[int, str]], attributes: list[_Attribute], labels: set[int]
) -> SparseRows:
    splitter = _Splitter(len(attributes))
    rows = SparseRows()
    # An entry left out of a sparse row means the first declared value, which for {1,0} is 1.
    implied = {j: 1.0 for j, column in enumerate(attributes) if next(iter(column.codes.values()), 0)}
    for number, line in statements:
        try:
            row = implied | {j: attributes[j].parse(value) for j, value in splitter.split(line).items()}
            for j in labels.intersection(row):
                if row[j] not in (0, 1):
                    raise ValueError(f"the label {attributes[j].name!r} is missing or is not 0 or 1")
        except ValueError as error:
            raise file_error(path, str(error), number) from None
        rows.append((j for j, value in row.items() if value), filter(None, row.values()))
    if not len(rows):
        raise file_error(path, "has no data rows")
    return rows


def _one_hot(codes: np.ndarray, width: int) -> sparse.csr_array:
    rows = np.flatnonzero(~np.isnan(codes))
    return sparse.csr_array((np.ones(len(rows)), (rows, codes[rows].astype(int))), shape=(len(codes), width))


def _features(path: Path, cells: sparse.csr_array, columns: dict[int, _Attribute]) -> Any:
    parts = [cells[:, [j for j, column in columns.items() if column.kind in ("number", "binary")]]]
    unused = [column.name for column in columns.values() if column.kind == "unused"]
    for j, column in columns.items():
        if column.kind == "category":
            codes = cells[:, [j]].toarray().ravel()
            if len(np.unique(codes)) == len(codes) > 20:  # an identifier
                unused.append(column.name)
            else:
                parts.append(_one_hot(codes, len(column.codes)))
    if unused:
        warn(f"{path}: identifier, string and date attributes are not used as features: {listed(unused)}")
    return compact(join_columns(parts))


def read_arff(path: Path, labels: Path | int | None = None, encoding: str | None = None) -> SupervisedTable:
    """Read one file.

    `labels` is an XML file, or n for the first n attributes, or -n for the last n. If it is None, MEKA's -C decides.
    """
    statements = _statements(path, encoding)
    relation, attributes = _header(path, statements)
    label_columns = _label_columns(path, relation, [column.name for column in attributes], labels)
    is_label = set(label_columns)
    for j in label_columns:
        if attributes[j].kind not in ("number", "binary"):
            raise file_error(path, f"the label {attributes[j].name!r} is not declared as {{0,1}}")
    cells = _rows(path, statements, attributes, is_label).matrix(len(attributes))
    check_size(path, cells.shape[0], len(attributes), len(label_columns))
    features = _features(path, cells, {j: column for j, column in enumerate(attributes) if j not in is_label})
    truth = cells[:, label_columns].astype(bool).toarray()
    return SupervisedTable(features, truth, tuple(attributes[j].name for j in label_columns))


def read(paths: Sequence[Path], options: FileOptions) -> list[SupervisedTable]:
    """Return a table for each file."""
    if not isinstance(options.labels, int | None):
        raise file_error(paths[0], f"dataset.labels must be a count for an ARFF file, got {options.labels!r}")
    tables = []
    for path in paths:
        xml = Path(options.xml) if options.xml else find_xml(path)
        labels = xml if options.labels is None else options.labels
        sources = [path, labels] if isinstance(labels, Path) else [path]
        tables.append(cached(sources, ("arff", options), partial(read_arff, path, labels, options.encoding)))
    return tables
