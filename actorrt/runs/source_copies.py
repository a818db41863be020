"""Keeps the source that a run computes with in the run's folder."""

import asyncio
import hashlib
import io
import json
import logging
import os

from actorrt.actors.client.objects import ObjectRef, get
from actorrt.actors.state.sources import Archive, Sources
from actorrt.errors import ActorrtError
from actorrt.storage.files import read_file, write_file
from actorrt.storage.run_folder import names_in

logger = logging.getLogger("actorrt")

FORMAT_VERSION = 1


async def keep(run: str, sources: Sources) -> None:
    """Copy the source into the run's folder. No worker reads the copy, so a failure is only a warning."""
    try:
        archive = await get(sources.archive) if isinstance(sources.archive, ObjectRef) else sources.archive
        await asyncio.to_thread(_write, f"{run}/source", archive)
    except (OSError, ActorrtError) as error:
        logger.warning("The run in %s has no copy of its source: %s", run, error)


def _write(folder: str, archive: Archive) -> None:
    """Write the archive under the next number, unless the last one has the same source and libraries."""
    import zipfile

    root = os.path.commonpath([os.path.dirname(path) for path in archive.extents] or ["/"])
    names = {path: os.path.relpath(path, root) for path in sorted(archive.extents)}
    digest = hashlib.sha256()
    for path, name in names.items():
        digest.update(os.fsencode(f"{name}\0") + archive.read(path))
    description = {"format_version": FORMAT_VERSION, "sha256": digest.hexdigest(), **archive.description}
    text = json.dumps(description, indent=2).encode() + b"\n"
    number = sum(name.endswith(".json") for name in names_in(folder))
    if number and read_file(f"{folder}/{number}.json") == text:
        return
    zipped = io.BytesIO()
    with zipfile.ZipFile(zipped, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        for path, name in names.items():
            file.writestr(os.fsencode(name).decode(errors="replace"), archive.read(path))
    write_file(f"{folder}/{number + 1}.zip", zipped.getvalue())
    write_file(f"{folder}/{number + 1}.json", text)
