import gc
import os
import signal
import sys

import numpy as np
import pytest
import torch
from helpers import ROOT, clusters, marked, python
from lightning.pytorch.utilities.exceptions import SIGTERMException

from mlcll import MlcllError, MlcllWarning
from mlcll.losses import GDF
from mlcll.methods.gradient import GradientMethod
from mlcll.stack.datamodule import StackDataModule
from mlcll.stack.module import StackModule
from mlcll.stack.optimizer import StackOptimizer
from mlcll.training import settings
from mlcll.training.quiet import quiet_lightning
from mlcll.training.set_rule import SetRule
from mlcll.training.settings import Hardware, TrainingSettings, resolve_accelerator


def fit(loss, **hardware):
    training = TrainingSettings(rates=[0.1], epochs=2, hardware=Hardware(**{"accelerator": "cpu"} | hardware))
    return GradientMethod(loss, SetRule(), training).fit(marked(clusters(40)), 0)


def stopped(logits, mask):
    signal.raise_signal(signal.SIGTERM)
    return logits.sum(-1)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no status for a signal")
@pytest.mark.slow
def test_sigterm_ends_the_process_with_its_status():
    env = os.environ | {"PYTHONPATH": os.pathsep.join(str(ROOT / part) for part in ("", "tests", "tests/stack"))}
    done = python("-c", "import test_hardware as t; t.fit(t.stopped)", check=False, env=env)
    assert done.returncode == -signal.SIGTERM, done.stderr


def test_lightnings_own_stop_gets_a_failing_status():
    with pytest.raises(SystemExit) as stop, quiet_lightning():
        raise SIGTERMException
    assert stop.value.code == 143


def test_a_stray_checkpoint_under_slurm_is_ignored(tmp_path, monkeypatch):
    expected = fit(GDF())
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("another job's")
    monkeypatch.chdir(tmp_path)
    for name, value in {"SLURM_NTASKS": "1", "SLURM_JOB_NAME": "sweep", "SLURM_JOB_ID": "7"}.items():
        monkeypatch.setenv(name, value)
    assert np.array_equal(fit(GDF()).layers[0], expected.layers[0])


def test_a_full_gpu_gets_one_line():
    def hungry(logits, mask):
        raise torch.cuda.OutOfMemoryError("CUDA out of memory.\nTried to allocate 20 GiB")

    with pytest.raises(MlcllError, match=r"^the GPU ran out of memory; lower trainer.memory_gib[^\n]*$"):
        fit(hungry)


def test_a_gpu_that_cannot_run_a_kernel_is_passed_over_or_named(monkeypatch):
    def no_kernel(*shape, device):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with ...")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    monkeypatch.setattr(settings, "_gpu_fault", settings._gpu_fault.__wrapped__)
    with pytest.warns(MlcllWarning, match=r"GPU 0 \(CUDA error: no kernel image is available\), so .* the CPU"):
        assert resolve_accelerator(Hardware("auto")) == "cpu"
    with pytest.raises(MlcllError, match="cannot use GPU 0"):
        resolve_accelerator(Hardware("gpu"))
    monkeypatch.setattr(torch, "ones", lambda size, device: torch.zeros(size))
    assert resolve_accelerator(Hardware("auto")) == "cuda"


@pytest.mark.parametrize(("key", "value"), [("accelerator", "mps"), ("precision", "bf16-mixed")])
def test_the_stack_names_the_hardware_that_needs_the_other_engine(key, value):
    with pytest.raises(MlcllError, match=f"trainer.{key}={value}; engine=lightning"):
        fit(GDF(), **{key: value})


@pytest.mark.parametrize("closed_form", [True, False])
def test_a_finished_stack_is_freed_without_the_garbage_collector(closed_form):
    gc.collect()
    gc.disable()
    try:
        for _ in range(2):
            fit(GDF(), closed_form=closed_form)
        assert not [
            alive
            for alive in gc.get_objects()
            if issubclass(type(alive), StackModule | StackDataModule | StackOptimizer)
        ]
    finally:
        gc.enable()
