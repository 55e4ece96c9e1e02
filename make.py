"""The project's tasks, on Linux, macOS and Windows: python make.py TASK ...

The tasks are demo, test, slow, gpu, lint, docs, wheel, small and oldest.
Each sets up the virtual environment that it needs. These variables adjust that:

    VENV          its folder (default .venv)
    TORCH         the torch to install (default: the tested release, where there is a build of it)
    PIP_FLAGS     more flags for pip install
    PYTEST_FLAGS  more flags for pytest
"""

import hashlib
import importlib.util
import os
import platform
import shlex
import subprocess
import sys
import tempfile
import tomllib
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = Path(os.environ.get("VENV") or ROOT / ".venv").resolve()
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
TESTED_TORCH = "torch==2.13.0"
_OLDEST_MACOS = 14  # for which that release is built, and for Apple silicon only
_WORKERS = "--numprocesses=auto", "--maxprocesses=8", "--dist=worksteal"
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


def run(program: str | Path, *arguments: object, cwd: Path = ROOT, **variables: str) -> None:
    """A bare name is a program of the environment."""
    print("+", program, *arguments, flush=True)
    if status := subprocess.call([BIN / program, *map(str, arguments)], cwd=cwd, env=os.environ | variables):
        sys.exit(status)


def flags(variable: str) -> list[str]:
    return shlex.split(os.environ.get(variable, ""))


def is_intel_mac() -> bool:
    return (platform.system(), platform.machine()) == ("Darwin", "x86_64")


def torch_requirement() -> str:
    is_old_mac = platform.system() == "Darwin" and int(platform.mac_ver()[0].partition(".")[0]) < _OLDEST_MACOS
    return os.environ.get("TORCH") or ("torch" if is_old_mac or is_intel_mac() else TESTED_TORCH)


def install(package: str = ".[dev]") -> None:
    """Does nothing if this was done before, from the same pyproject.toml."""
    wanted = (ROOT / "pyproject.toml").read_bytes() + f"{torch_requirement()} {package}".encode()
    stamp = VENV / f".installed-{hashlib.sha256(wanted).hexdigest()[:12]}"
    if stamp.exists():
        return
    if is_intel_mac() and not importlib.util.find_spec("torch"):
        sys.exit(
            "PyPI has no recent torch for Intel Macs. Run this from a conda environment with conda-forge's pytorch."
        )
    if not (VENV / "pyvenv.cfg").exists():
        venv.create(VENV, system_site_packages=is_intel_mac(), symlinks=os.name != "nt", with_pip=True)
    run("python", "-m", "pip", "install", "--quiet", *flags("PIP_FLAGS"), torch_requirement(), "--editable", package)
    stamp.touch()


def demo() -> None:
    run("python", "train.py")
    run("python", "train.py", "method=auto")


def test() -> None:
    run("python", "-m", "pytest", *_WORKERS, *flags("PYTEST_FLAGS"), cwd=ROOT, **_ONE_THREAD)


def slow() -> None:
    """The tests that download pretrained models, start real servers, or take long for the processes that they start."""
    too_large_for_dev = "pyspark>=4", "hydra-optuna-sweeper", "mlflow-skinny", "sqlalchemy", "alembic", "wandb", "gguf"
    run("python", "-m", "pip", "install", "--quiet", *flags("PIP_FLAGS"), *too_large_for_dev)
    run("python", "-m", "pytest", "-m", "slow", *flags("PYTEST_FLAGS"))


def gpu() -> None:
    """The tests that need a CUDA GPU, then the paper's grid on it beside ordinary Lightning on the same card."""
    cause = "There is no CUDA GPU that torch can use, so nothing was run."
    run("python", "-c", f"import sys, torch; sys.exit(None if torch.cuda.is_available() else {cause!r})")
    run("python", "-m", "pytest", "-m", "gpu", *flags("PYTEST_FLAGS"))
    run("python", "-m", "benchmarks.speed", "gpu")


def lint() -> None:
    run("ruff", "check", ".")
    run("ruff", "format", "--check", ".")
    run("lint-imports")
    run("mypy")


def docs() -> None:
    run("mkdocs", "build", "--strict")


def wheel() -> None:
    """Build it from the sdist, and use it where no checkout is in reach."""
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        site = Path(scratch, "site")
        tickets = ROOT / "examples" / "tickets.csv"
        run("python", "-m", "build", "--quiet", "--outdir", home, ".")
        (built,) = home.glob("*.whl")
        with zipfile.ZipFile(built) as archive:
            packed = {name.removeprefix("mlcll/") for name in archive.namelist()}
        sources = (path for folder in ("mlcll", "conf") for path in (ROOT / folder).rglob("[!.]*.*"))
        wanted = {
            p.relative_to(ROOT).as_posix().removeprefix("mlcll/") for p in sources if p.parent.name != "__pycache__"
        }
        if missing := wanted - packed:
            sys.exit(f"The wheel lacks {', '.join(sorted(missing))}")
        run("python", "-m", "pip", "install", "--quiet", "--no-deps", "--target", site, built)
        variables = _ONE_THREAD | {"PYTHONPATH": str(site)}
        run("python", "-c", f"import mlcll; assert mlcll.__file__.startswith({str(site)!r})", cwd=home, **variables)
        for command in (
            ["train", "loss=gdf", "folds=2", "epochs=5"],
            ["sweep", "methods=[mlknn]", "ceiling=false", "annotation.count=1,2", "max_folds=2"],
            ["report", "outputs/sweep"],
            ["fit", str(tickets), "--not-labels", "not_about", "--id", "ticket", "--out", "tickets.mlcll"],
            ["predict", "tickets.mlcll", str(tickets), "--out", "tags.csv"],
        ):
            run(site / "bin" / "mlcll", *command, cwd=home, **variables)


def small() -> None:
    """The small install, in an environment of its own and away from the checkout: its size, and every job of it."""
    with tempfile.TemporaryDirectory() as scratch:
        venv.create(home := Path(scratch, "venv"), symlinks=os.name != "nt")
        python = home / BIN.name / "python"
        run("python", "-m", "pip", "--python", python, "install", "--quiet", *flags("PIP_FLAGS"), "./small[onnx,serve]")
        run(python, "-I", ROOT / "tests" / "small_install.py", BIN / "python", cwd=Path(scratch), PYTHONPATH="")


def lowest_versions() -> list[str]:
    """Each requirement of the package and of its extras for users, at its lower bound."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = (
        own
        for name, own in project["optional-dependencies"].items()
        if name not in ("dev", "docs", "optuna", "mlflow", "wandb")
    )
    return [own.partition(",")[0].replace(">=", "==") for group in (project["dependencies"], *extras) for own in group]


def oldest() -> None:
    """The tests, on the lowest declared versions, in an environment of their own. Those that need datasets skip."""
    home = VENV.with_name(f"{VENV.name}-oldest")
    if not (home / "pyvenv.cfg").exists():
        venv.create(home, symlinks=os.name != "nt", with_pip=True)
    python = home / BIN.name / "python"
    run(python, "-m", "pip", "install", "--quiet", *flags("PIP_FLAGS"), *lowest_versions(), "--editable", ".[dev]")
    run(python, "-m", "pytest", *_WORKERS, *flags("PYTEST_FLAGS"), cwd=ROOT, **_ONE_THREAD, MLCLL_DATA="")


def main(names: list[str]) -> None:
    tasks = {task.__name__: task for task in (install, demo, test, slow, gpu, lint, docs, wheel, small, oldest)}
    if not names or set(names) - set(tasks):
        sys.exit(__doc__)
    if set(names) != {"oldest"}:
        install("." if set(names) == {"demo"} else ".[dev]")
    for name in names:
        tasks[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
