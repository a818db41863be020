"""What a pod's manifest, its entry point and the submitter agree on."""

import os
from typing import Any, TypedDict

from actorrt._util.home_folder import POD_HOME

HEAD_PORT = 7411
IP_VARIABLE = "ACTORRT_POD_IP"
INDEX_VARIABLE = "JOB_COMPLETION_INDEX"

SECRET_FOLDER = "/run/actorrt-secret"
CONFIG_FILE, CODE_FILE = "orders.json", "code.zip"
SCRATCH_FOLDER = os.path.dirname(POD_HOME)
CODE_FOLDER = f"{SCRATCH_FOLDER}/code"
PID_PATH = f"{SCRATCH_FOLDER}/pid"
RESULT_PATH = "/run/actorrt-result"  # The container's termination message.

# A Job's failure policy sees only exit codes, so the command's own goes into the termination message.
EXIT_FAILED = 70  # Ends the Job.
EXIT_DISRUPTED = 75  # The pod is replaced, and no retry is spent. With 0, its index would count as done.


class PodConfig(TypedDict):
    """What the submitter tells each pod of one Kubernetes Job."""

    version: str
    unit: str
    group: dict[str, Any]  # A `NodeGroup`, without its options.
    head_address: str
    is_of_run: bool
    run: dict[str, Any] | None  # A `ClusterRun`, if pod 0 hosts one.
    starts_in_code: bool
