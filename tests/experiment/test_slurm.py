"""A sweep on a real Slurm of one node, which this test starts on the loopback address.

This Slurm can signal only its own jobs:

- SLURM_CONF takes the place of the system's slurm.conf for every command, and the munge key is new, so no other
  cluster is asked and none would obey.
- proctrack/linuxproc signals the descendants of a job's slurmstepd. It does not pick processes by user or by session.
- A daemon that starts kills the process that its pid file names, so those files are in a new folder.
- No prolog, epilog or system-wide plugin is run. Sites use those to clear a node of a user's processes.
"""

import getpass
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from helpers import ROOT, python, read_csv, saved

pytestmark = pytest.mark.slow

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge.socket,cred_expire=5
StateSaveLocation={home}
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
PlugStackConfig={home}/plugstack.conf
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
KillWait=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=64000 State=UNKNOWN
PartitionName=short Nodes=ALL Default=YES State=UP
"""
# Variables that would tie Slurm's commands to another cluster, or to a job in which the tests themselves run.
SLURM_PREFIXES = ("SLURM", "SBATCH_", "SCANCEL_", "SCONTROL_", "SINFO_", "SQUEUE_", "SRUN_")
# A method that notes which Slurm job runs it, waits until its `.hold` file is gone, and then acts as the floor.
WAITING = """
import os, pathlib, time
from mlcll.methods.floor import Floor

class Waiting(Floor):
    def learn(self, table, seed):
        here = pathlib.Path(__file__)
        if here.with_suffix(".hold").exists():
            here.with_suffix(".job").write_text("{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format_map(os.environ))
        while here.with_suffix(".hold").exists():
            time.sleep(0.05)
        return super().learn(table, seed)
"""


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return value


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def slurm(monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/usr/sbin")
    if not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch"))):
        pytest.skip("needs Debian's munge, slurmctld, slurmd and slurm-client")
    for name in [name for name in os.environ if name.startswith(SLURM_PREFIXES)]:
        monkeypatch.delenv(name)
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        ports = [server.getsockname()[1] for server in (one, two)]
    # The folder's name is short, as a socket's path must be.
    with tempfile.TemporaryDirectory() as home, ExitStack() as cleanup:
        host = socket.gethostname().partition(".")[0]
        Path(home, "slurm.conf").write_text(CONFIG.format(host=host, ports=ports, user=getpass.getuser(), home=home))
        Path(home, "plugstack.conf").touch()
        monkeypatch.setenv("SLURM_CONF", f"{home}/slurm.conf")
        key = Path(home, "key")
        key.touch(0o600)
        key.write_bytes(os.urandom(128))

        def start_daemon(*command):
            # In a session of its own, a signal to its process group cannot reach pytest or the shell.
            daemon = cleanup.enter_context(subprocess.Popen(command, start_new_session=True))
            cleanup.callback(daemon.terminate)

        files = (f"--{name}-file={home}/{name}" for name in ("key", "pid", "seed"))
        start_daemon("munged", "--foreground", "--force", f"--socket={home}/munge.socket", *files)
        wait_for(Path(home, "munge.socket").exists)
        start_daemon("slurmctld", "-D")
        start_daemon("slurmd", "-D")
        wait_for(lambda: output("sinfo", "--noheader", "--format=%t") == "idle")
        yield
        # Jobs would outlive their daemons, so any that a failed test has left are ended first.
        output("scancel", "--partition=short")
        wait_for(lambda: not output("squeue", "--noheader"))


def test_a_sweep_with_a_cancelled_and_a_requeued_job_gives_the_records_of_a_local_one(slurm, tmp_path):
    (tmp_path / "method").mkdir()
    for name in ("cancelled", "requeued"):
        (tmp_path / f"method/{name}.yaml").write_text(f"_target_: {name}.Waiting\n")
        (tmp_path / f"{name}.py").write_text(WAITING)
    methods = "methods=[gdf,mae,auto,cancelled,requeued]", "datasets=[file]", "epochs=5", "ceiling=false"
    sweep = ROOT / "sweep.py", f"--config-dir={tmp_path}", *saved(tmp_path), *methods
    python(*sweep, "output_dir=local", cwd=tmp_path)
    on_slurm = *sweep, "output_dir=slurm", "hydra/launcher=slurm", "hydra.launcher.partition=short"
    on_slurm += ("hydra.launcher.cpus_per_task=1",)
    holds, jobs = ([tmp_path / f"{name}.{end}" for name in ("cancelled", "requeued")] for end in ("hold", "job"))
    for path in holds:
        path.touch()
    with subprocess.Popen([sys.executable, *on_slurm], cwd=tmp_path, stderr=subprocess.PIPE, text=True) as first:
        try:
            cancelled, requeued = (wait_for(lambda job=job: job.exists() and job.read_text()) for job in jobs)
            jobs[1].unlink()
            subprocess.run(["scancel", cancelled], check=True)
            subprocess.run(["scontrol", "requeue", requeued], check=True)
            wait_for(jobs[1].exists)  # it has started again
            for path in holds:
                path.unlink()
            errors = first.communicate(timeout=300)[1]
        finally:
            first.kill()
    assert (first.returncode, "method=cancelled" in errors, "method=requeued" in errors) == (1, True, False), errors
    assert "5 already done, 1 to run" in python(*on_slurm, cwd=tmp_path, timeout=300).stdout
    assert read_csv(tmp_path / "slurm/results.csv") == read_csv(tmp_path / "local/results.csv")
