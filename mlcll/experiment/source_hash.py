"""A hash of the code behind a job, so that a sweep runs the job again after that code is edited."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

import mlcll

# Imports are followed from here, so the protocol and the metrics count as part of every method.
_RUNNER = "mlcll.experiment.runner"
_LIBRARY_FOLDERS = ("site-packages", "dist-packages")
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


@cache
def _source_file(module: str, search_path: tuple[str, ...]) -> Path | None:
    """Return a module's file, without importing it or its packages.

    `search_path` is `sys.path`. It is an argument only so that the cache notices when that changes.
    """
    top, *inner = module.split(".")
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return None
    for name in inner:
        folders = spec.submodule_search_locations if spec else None
        spec = PathFinder.find_spec(name, list(folders)) if folders else None
    return Path(spec.origin).resolve() if spec and spec.origin and spec.origin.endswith(".py") else None


@cache
def _imports(source: bytes, package: str) -> tuple[str, ...]:
    """Return every dotted name that this source imports, except under `if TYPE_CHECKING`."""

    def names(node: ast.AST) -> Iterator[str]:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package.split(".")[: package.count(".") + 2 - node.level] if node.level else []
            base = ".".join(filter(None, [*parents, node.module]))
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
        never_runs = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
        for block in ["orelse"] if never_runs else _BLOCKS:  # an import is a statement, so no expression is walked
            for inner in getattr(node, block, ()):
                yield from names(inner)

    try:
        return tuple(names(ast.parse(source)))
    except SyntaxError:  # reported when the job imports it
        return ()


def _home(module: str) -> Path | None:
    """Return the folder that the module's top-level package is imported from."""
    path = _source_file(module.partition(".")[0], tuple(sys.path))
    return path and (path.parent.parent if path.name == "__init__.py" else path.parent)


def source_hash(target: str) -> str:
    """Hash the target's module, and whatever it imports from mlcll, from beside itself or from the working folder."""
    module = target.partition(":")[0]
    hashed_packages = {mlcll.__name__, module.partition(".")[0]}
    hashed_folders = {home for home in (_home(module), Path.cwd()) if home and home.name not in _LIBRARY_FOLDERS}
    parts = module.split(".")
    prefixes = (".".join(parts[:count]) for count in range(len(parts), 0, -1))
    # The target may end in the name of a class or a function, so its module is the longest prefix that has a file.
    target_module = next((name for name in prefixes if _source_file(name, tuple(sys.path))), module)
    waiting = [_RUNNER, target_module]
    sources: dict[str, bytes] = {}
    while waiting:
        name = waiting.pop()
        is_hashed = name.partition(".")[0] in hashed_packages or _home(name) in hashed_folders
        if is_hashed and name not in sources and (path := _source_file(name, tuple(sys.path))):
            sources[name] = path.read_bytes()
            waiting += _imports(sources[name], name if path.name == "__init__.py" else name.rpartition(".")[0])
    digest = hashlib.sha256()
    for name in sorted(sources):
        digest.update(name.encode() + b"\0" + sources[name])
    return digest.hexdigest()
