"""`actorrt run`."""

import os
import sys
from typing import Any

import click

from actorrt.cli.flags import engine_options, parse_resources
from actorrt.cli.private_options import parse_privately
from actorrt.resources.labels import parse_labels
from actorrt.resources.quantities import gather_amounts, to_floats
from actorrt.wire.auth import tokens

_SHORTHANDS = {
    "partition": "Slurm",
    "time": "Slurm",
    "account": "Slurm",
    "gres": "Slurm",
    "image": "Kubernetes",
    "namespace": "Kubernetes",
}


def _with_shorthands(command: Any) -> Any:
    for name, engine in reversed(_SHORTHANDS.items()):
        command = click.option(f"--{name}", metavar="X", help=f"For {engine}: short for -o {name}=X.")(
            command
        )
    return command


@click.command(context_settings={"allow_interspersed_args": False})
@engine_options
@click.option(
    "--nodes",
    metavar="N|MIN:MAX",
    help="How many nodes. The script starts once MIN have joined. Default: 1, or a whole Slurm allocation.",
)
@click.option("--num-cpus", type=float, help="CPUs for each node. Default: what the engine gives it.")
@click.option("--num-gpus", type=float, help="GPUs for each node. Default: what the engine gives it.")
@click.option(
    "--resources", metavar="JSON", help="Other resources for each node, such as '{\"memory\": 8e9}'."
)
@click.option("--labels", metavar="K=V,...", help="Labels for each node.")
@_with_shorthands
@click.option("-m", "--module", is_flag=True, help="SCRIPT is a module, as for `python -m`.")
@click.option("--dry-run", is_flag=True, help="Print what would be submitted, and start nothing.")
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(
    engine: str | None,
    options: tuple[str, ...],
    nodes: str | None,
    num_cpus: float | None,
    num_gpus: float | None,
    resources: str | None,
    labels: str | None,
    module: bool,
    dry_run: bool,
    script: str,
    arguments: tuple[str, ...],
    **shorthands: str | None,
) -> None:
    """Run a script on a temporary cluster, and exit with the script's status.

    The default engine is slurm inside a Slurm allocation, and otherwise local.

    \b
    Examples:
      actorrt run --nodes 2 sweep.py --trials 100
      actorrt run --engine slurm --nodes 2:8 --partition gpu --gres gpu:4 train.py
    """
    given = parse_privately((*options, *(f"{key}={value}" for key, value in shorthands.items() if value)))

    from actorrt.engines.base import ClusterRun, NodeGroup, engine_class
    from actorrt.engines.run_client import run_name, run_to_end
    from actorrt.runs.arguments import count_range

    engine = engine or ("slurm" if "SLURM_JOB_ID" in os.environ else "local")
    allocated = os.environ.get("SLURM_JOB_NUM_NODES") if engine == "slurm" else None
    least, most = count_range("--nodes", nodes or allocated or "1")
    if not (module or engine == "kubernetes" or os.path.exists(script)):  # There it may be in the image.
        raise ValueError(f"There is no script {script!r}. Put the flags of `actorrt run` before it.")
    amounts = to_floats(gather_amounts(num_cpus, num_gpus, parse_resources(resources)))
    group = NodeGroup(count=most, resources=amounts, labels=parse_labels(labels))
    name = run_name(os.path.basename(script).removesuffix(".py"))
    words = ["-m", script] if module else [os.path.join(".", script) if script.startswith("-") else script]
    whole = ClusterRun(name=name, arguments=[*words, *arguments], groups=[group], least=least)
    chosen = engine_class(engine)(name, given, b"" if dry_run else tokens.load_token(create=True))
    chosen.check(group)
    if dry_run:
        click.echo(chosen.describe(whole), nl=False)
        return
    sys.exit(run_to_end(chosen, whole))
