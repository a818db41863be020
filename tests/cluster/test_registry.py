"""After an upgrade, `actorrt stop` must still find the cluster that an earlier release started."""

import json
import os
import socket
from pathlib import Path

from actorrt._util import linux
from actorrt.cluster import registry


def test_a_record_of_version_1_is_found():
    pid = os.getpid()
    record = {
        "format_version": 1,
        "address": "127.0.0.1:7411",
        "is_head": True,
        "pid": pid,
        "start_ticks": linux.start_ticks(pid),
        "scope": linux.local_socket_scope(),
        "log_path": None,
    }
    folder = Path(os.environ["ACTORRT_HOME"], "clusters", socket.gethostname())
    folder.mkdir(parents=True)
    (folder / f"keeper-{pid}.json").write_text(json.dumps(record))
    [found] = registry.running()
    assert (found.address, found.is_head, found.process().pid) == ("127.0.0.1:7411", True, pid)
