"""A real one-node SLURM, on the loopback of a network namespace."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

pytestmark = pytest.mark.slow

CONFIG = """
ClusterName=test
SlurmctldHost={node}(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={home}/munge.socket
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
KillWait=3
ReturnToService=2
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
NodeName={node} NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=normal Nodes={node} Default=YES State=UP
"""


class Slurm:
    def __init__(self, lab, inside):
        self.lab, self.inside = lab, inside

    def ask(self, *command):
        environment = os.environ | self.lab.environment
        done = subprocess.run(
            [*self.inside, *command], env=environment, capture_output=True, text=True, check=False
        )
        return done.stdout + done.stderr

    def start(self, *options, **changes):
        settings = {"type": "slurm", "jobs": 2, "cores": 1, "memory": "2GB", "interface": "lo"}
        (self.lab.home / "cluster.yaml").write_text(json.dumps(settings | changes))
        return self.lab.start("--cluster", "cluster.yaml", *options, prefix=self.inside)

    def is_clean(self):
        assert not self.ask("squeue", "--noheader", "--states=PENDING,RUNNING")
        self.lab.until(lambda: not self.ask("squeue", "--noheader"), 30)
        return not list(self.lab.home.rglob("key")) and not list(self.lab.home.glob("slurm-*"))


@pytest.fixture
def slurm(lab, namespace):
    if not shutil.which("slurmctld"):
        pytest.skip("needs Debian's munge, slurmctld, slurmd and slurm-client")
    _, inside = namespace()
    subprocess.run([*inside, "ip", "addr", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    with TemporaryDirectory(ignore_cleanup_errors=True) as name:  # a socket's path must be short
        home, slurm = Path(name), Slurm(lab, inside)
        (home / "slurm.conf").write_text(
            CONFIG.format(home=home, node=socket.gethostname().split(".")[0])
        )
        (home / "munge.key").write_bytes(os.urandom(128))
        lab.environment["SLURM_CONF"] = str(home / "slurm.conf")
        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]
        daemons = [
            lab.spawn(
                "munged", "-F", "--force", f"--socket={home}/munge.socket", *files, prefix=inside
            )
        ]
        lab.until((home / "munge.socket").exists)
        daemons += [lab.spawn(daemon, "-D", prefix=inside) for daemon in ("slurmctld", "slurmd")]
        lab.until(lambda: "idle " in slurm.ask("sinfo", "--noheader"))
        yield slurm
        for daemon in reversed(daemons):
            daemon.kill()


def test_both_jobs_with_a_scancel_midway_and_no_way_in_without_keys(lab, slurm):
    lab.fault = {"in": "Weigh", "do": "pause"}
    run = slurm.start(jobs=1)
    job = lab.struck()[1]
    listening = [line.split()[3] for line in slurm.ask("ss", "-ltnH").splitlines()]
    assert len(listening) > 4
    assert not [address for address in listening if not address.startswith("127.0.0.1:")]
    address = re.search(r"tls://(\S+)", slurm.ask("scontrol", "write", "batch_script", job, "-"))[1]
    for scheme, keys in (("tcp", "None"), ("tls", "Security.temporary()")):
        call = f"Client('{scheme}://{address}', security={keys}, timeout=3)"
        code = f"from distributed import Client, Security; {call}; print('in' * 9)"
        answer = slurm.ask(sys.executable, "-c", code)
        assert "Error" in answer
        assert "in" * 9 not in answer
    slurm.ask("scancel", job)
    lab.finish(run)
    assert lab.is_exact()
    assert slurm.is_clean()


def test_sigterm_leaves_no_job_and_no_key(lab, slurm):
    lab.fault = {"in": "Weigh", "do": "pause"}
    run = slurm.start(jobs=4)
    lab.struck()
    assert slurm.ask("squeue", "--noheader", "--states=PENDING")
    assert list(lab.home.rglob("key"))
    run.terminate()
    lab.fails(run, 143)
    assert slurm.is_clean()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"queue": "nowhere"}, "invalid partition specified: nowhere"),
        ({"python": "/no/python"}, "/no/python: No such file or directory"),
        ({"job_extra_directives": ["--hold"], "wait": 3}, "still queued"),
    ],
)
def test_jobs_that_bring_no_worker(lab, slurm, changes, words):
    assert words in lab.fails(slurm.start(**changes))
    assert slurm.is_clean()
