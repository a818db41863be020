"""A real slurmctld with three slurmd, all on loopback."""

import contextlib
import os
import shutil
import subprocess

from tests.support import wait_until

CONFIG = """\
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/{tracking}
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=30
NodeName=n[1-3] NodeHostname=localhost Port=[17001-17003] CPUs=4 RealMemory=4000 Gres=gpu:2
PartitionName=gpu Nodes=ALL Default=YES
PartitionName=gentle Nodes=ALL GraceTime=60
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


def slurm(*words):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, f"{words}: {done.stderr}"
    return done.stdout.strip()


def jobs(fields="%i"):
    """Of those that have not ended."""
    return slurm("squeue", "--noheader", f"--format={fields}").splitlines()


def cancel_all():
    if left := jobs():
        slurm("scancel", *left)
        wait_until(lambda: not jobs(), timeout=60)
    return left


@contextlib.contextmanager
def running_slurm(folder, tracking, patch):
    """`tracking` decides whom Slurm signals: with linuxproc every process, and with pgid the tasks."""
    patch.setenv("PATH", f"{os.environ['PATH']}:/usr/sbin")
    patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    assert shutil.which("slurmctld") and shutil.which("munged"), "Slurm is missing: run `make test-engines`."
    # Without a second address, getaddrinfo takes the host for one that has no IPv4.
    subprocess.run(["ip", "address", "replace", "127.0.0.2/8", "dev", "lo"], check=True)
    (folder / "state").mkdir()
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, tracking=tracking))
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
    for index, device in enumerate(("/dev/null", "/dev/zero")):
        (folder / f"gpu{index}").symlink_to(device)
    slurm("mungekey", "--create", f"--keyfile={folder}/key")
    with contextlib.ExitStack() as stack:

        def start(name, *words):
            with open(folder / f"{name}.log", "w") as log:
                server = subprocess.Popen(words, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            stack.enter_context(server)
            stack.callback(server.terminate)

        files = [f"--{kind}-file={folder}/{kind}" for kind in ("key", "pid", "seed")]
        start("munged", "munged", "--foreground", "--force", f"--socket={folder}/munge.sock", *files)
        wait_until((folder / "munge.sock").exists)
        start("slurmctld", "slurmctld", "-D")
        wait_until(lambda: subprocess.run(["scontrol", "ping"], capture_output=True).returncode == 0)
        for node in ("n1", "n2", "n3"):
            start(node, "slurmd", "-D", "-N", node)
        wait_until(lambda: slurm("sinfo", "--noheader", "--partition=gpu", "--format=%D %T") == "3 idle")
        yield
