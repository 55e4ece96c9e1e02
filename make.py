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
_OLDEST_MACOS = 14  # the oldest for which TESTED_TORCH is built, and only for Apple silicon
_WORKERS = "--numprocesses=auto", "--maxprocesses=8", "--dist=worksteal"
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


def run(program: str | Path, *arguments: object, cwd: Path = ROOT, **variables: str) -> None:
    """Run a program, and exit if it fails. A bare name is looked up in the virtual environment."""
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
    """Set up the virtual environment, unless that was done before from the same pyproject.toml."""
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
    """Run the tests that download pretrained models, start real servers or take long, and check the small install."""
    too_large_for_dev = "pyspark>=4", "hydra-optuna-sweeper", "mlflow-skinny", "sqlalchemy", "alembic", "wandb", "gguf"
    run("python", "-m", "pip", "install", "--quiet", *flags("PIP_FLAGS"), *too_large_for_dev)
    run("python", "-m", "pytest", "-m", "slow", *flags("PYTEST_FLAGS"))
    small()


def gpu() -> None:
    """Run the tests that need a CUDA GPU, then time the paper's grid on it against ordinary Lightning."""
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


def require_every_source(built: Path) -> None:
    """Stop unless the wheel holds every file of mlcll/ and conf/."""
    with zipfile.ZipFile(built) as archive:
        packed = {name.removeprefix("mlcll/") for name in archive.namelist()}
    sources = (path for folder in ("mlcll", "conf") for path in (ROOT / folder).rglob("[!.]*.*"))
    wanted = {
        path.relative_to(ROOT).as_posix().removeprefix("mlcll/")
        for path in sources
        if path.parent.name != "__pycache__"
    }
    if missing := wanted - packed:
        sys.exit(f"The wheel lacks {', '.join(sorted(missing))}")


def wheel() -> None:
    """Build the wheel from the sdist, and run its commands away from the checkout."""
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        site = Path(scratch, "site")
        tickets = ROOT / "examples" / "tickets.csv"
        run("python", "-m", "build", "--quiet", "--outdir", home, ".")
        (built,) = home.glob("*.whl")
        require_every_source(built)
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
    """Build the small wheel from its sdist, install it in a fresh environment, and check its size and its commands."""
    with tempfile.TemporaryDirectory() as scratch:
        run("python", "-m", "build", "--quiet", "--outdir", scratch, "small")
        (built,) = Path(scratch).glob("*.whl")
        require_every_source(built)
        home = Path(scratch, "venv")
        venv.create(home, symlinks=os.name != "nt")
        python = home / BIN.name / "python"
        package = f"{built}[onnx,serve]"
        run("python", "-m", "pip", "--python", python, "install", "--quiet", *flags("PIP_FLAGS"), package)
        run(python, "-I", ROOT / "tests" / "small_install.py", BIN / "python", cwd=Path(scratch), PYTHONPATH="")


def lowest_versions() -> list[str]:
    """Return each requirement of the package and of its extras for users, pinned to its lower bound."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = list(project["dependencies"])
    for extra, extra_requirements in project["optional-dependencies"].items():
        if extra not in ("dev", "docs", "optuna", "mlflow", "wandb"):
            requirements += extra_requirements
    return [requirement.partition(",")[0].replace(">=", "==") for requirement in requirements]


def oldest() -> None:
    """Run the tests on the lowest declared versions, in a separate environment. Tests that need datasets skip."""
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
