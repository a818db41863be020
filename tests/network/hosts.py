"""Hosts as network namespaces on one bridge. This process's own namespace is the first host."""

import contextlib
import os
import subprocess
import sys

from actorrt.wire.auth import tokens
from tests.support import cli

HEAD_HOST = "10.77.0.1"


def run(*command, **options):
    subprocess.run([str(part) for part in command], check=True, **options)


class Host:
    """Has its own address, name and home, and an empty folder where the caller has its project."""

    def __init__(self, number, hidden, home):
        self.name, self.ip = f"host{number}", f"10.77.0.{number}"
        self.env = {"ACTORRT_HOME": str(home), "ACTORRT_TOKEN": tokens.load_token(create=True).decode()}
        hold = f"import socket, sys; socket.sethostname({self.name!r}); print(flush=True); sys.stdin.read()"
        command = ["unshare", "--net", "--mount", "--uts", sys.executable, "-c", hold]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._holder.stdout.readline()
        self.pid = self._holder.pid
        self.prefix = [
            "nsenter",
            f"--target={self._holder.pid}",
            "--net",
            "--mount",
            "--uts",
            f"--wd={os.getcwd()}",
        ]
        run("ip", "link", "add", self.name, "type", "veth", "peer", "name", "eth0", "netns", self._holder.pid)
        run("ip", "link", "set", self.name, "master", "bridge0", "up")
        self.run("ip", "address", "add", f"{self.ip}/24", "dev", "eth0")
        for device in ("lo", "eth0"):
            self.run("ip", "link", "set", device, "up")
        self.run("mount", "-t", "tmpfs", "none", hidden)

    def run(self, *command, **options):
        run(*self.prefix, *command, **options)

    def cli(self, *args, **options):
        return cli(*args, prefix=self.prefix, env=self.env, **options)

    def cut_off(self, peer="10.77.0.0/24"):
        rules = f"""table inet cut {{
            chain incoming {{ type filter hook input priority 0; iifname "eth0" ip saddr {peer} drop; }}
            chain outgoing {{ type filter hook output priority 0; oifname "eth0" ip daddr {peer} drop; }}
        }}"""
        self.run("nft", "-f", "-", input=rules, text=True)

    def reconnect(self):
        self.run("nft", "flush", "ruleset")

    def close(self):
        self.cli("stop")
        run("ip", "link", "delete", self.name)
        self._holder.communicate()


@contextlib.contextmanager
def bridged():
    with open("/proc/net/route") as routes:
        isolated = len(routes.readlines()) <= 1
    assert isolated, "These tests change the network, so they need one of their own: run `make test-network`."
    run("ip", "link", "set", "lo", "up")
    run("ip", "link", "add", "bridge0", "type", "bridge")
    run("ip", "link", "set", "bridge0", "address", "02:00:00:00:00:01", "up")
    run("ip", "address", "add", f"{HEAD_HOST}/24", "dev", "bridge0")
    yield
    run("ip", "link", "delete", "bridge0")
