"""Objects behind fsspec URLs. Only this module imports fsspec, and only once a URL is used.

Every call names exactly one object, since fsspec's calls for many would read `[` and `*` as patterns.
"""

import contextlib
import errno
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

_TRANSFERS_MAX = 16
_METADATA_VARIABLE = "AWS_EC2_METADATA_DISABLED"

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class StorageError(OSError):
    """Remote storage failed or refused. That is no fault of a trial, so it stops the run."""


class Superseded(StorageError):
    """Another controller has taken the run over."""

    def __init__(self) -> None:
        super().__init__(errno.EIO, "another controller has taken the run over; let that one finish")


def check_url(url: str) -> None:
    """Raise unless a run could be kept under `url`. This contacts nothing."""
    import fsspec

    protocol, _, path = url.partition("://")
    if protocol == "memory":
        raise ValueError(f"{url!r} would be seen by one process only. Give a folder or an s3:// URL.")
    if not path.strip("/"):
        raise ValueError(f"{url!r} names no bucket or folder. Write it as {protocol}://bucket/folder.")
    try:
        fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        fix = "pip install s3fs" if protocol in ("s3", "s3a") else error
        raise ImportError(f"{protocol}:// storage needs a package that is not installed: {fix}") from error
    except ValueError:
        raise ValueError(f"fsspec knows no {protocol}:// storage. Give a folder or an s3:// URL.") from None


def read(url: str, start: int | None = None, end: int | None = None) -> bytes:
    with _opened(url) as (fs, path):
        return bytes(fs.cat_file(path) if start is None else fs.cat_file(path, start=start, end=end))


def size(url: str) -> int:
    with _opened(url) as (fs, path):
        return int(fs.size(path))


def exists(url: str) -> bool:
    try:
        read(url)
    except FileNotFoundError:
        return False
    return True


def write(url: str, data: bytes) -> None:
    with _opened(url, to_write=True) as (fs, path):
        fs.pipe_file(path, data)


def create(url: str, data: bytes) -> bool:
    """Write an object unless there is one, and say whether it now holds `data`."""
    try:
        with _opened(url, to_write=True) as (fs, path):
            fs.pipe_file(path, data, mode="create")
    except OSError as error:
        # Stores name a lost race differently, and a request that was sent twice loses to itself.
        try:
            return read(url) == data
        except OSError:
            raise error from error.__cause__
    return True


def upload(file: str, url: str) -> None:
    with _opened(url, to_write=True) as (fs, path):
        fs.put_file(file, path)


def download(url: str, file: str) -> None:
    """The file appears whole or not at all."""
    os.makedirs(os.path.dirname(file), exist_ok=True)
    draft = os.path.join(os.path.dirname(file), f".part-{os.urandom(6).hex()}")
    try:
        with _opened(url) as (fs, path):
            fs.get_file(path, draft)
        os.rename(draft, file)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)


def copy(source: str, target: str) -> None:
    """Copy within one store, without fetching the bytes."""
    with _opened(target, to_write=True) as (fs, path):
        fs.cp_file(fs._strip_protocol(source), path)


def delete(url: str) -> None:
    with contextlib.suppress(FileNotFoundError), _opened(url) as (fs, path):
        fs.rm_file(path)


def delete_under(url: str) -> None:
    for_each(delete, [f"{url}/{path}" for path in files_under(url)])


def names_in(url: str) -> list[str]:
    """The objects and folders directly under `url`."""
    with contextlib.suppress(FileNotFoundError), _opened(url) as (fs, path):
        return [name for name in _relative(fs.ls(path, detail=False), path) if name]
    return []


def files_under(url: str) -> list[str]:
    """The objects at any depth under `url`, as relative paths."""
    with contextlib.suppress(FileNotFoundError), _opened(url) as (fs, path):
        return [name for name in _relative(fs.find(path), path) if name]
    return []


def for_each(transfer: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Run transfers side by side, since each is mostly waiting."""
    if len(items := list(items)) < 2:
        return [transfer(item) for item in items]
    with ThreadPoolExecutor(_TRANSFERS_MAX, thread_name_prefix="transfer") as pool:
        return list(pool.map(transfer, items))


def stays_inside(path: str) -> bool:
    """Whether a name from the store is safe to download to, relative to a folder."""
    return not os.path.isabs(path) and ".." not in path.split("/")


def _relative(paths: Iterable[str], root: str) -> list[str]:
    return [path[len(root) :].strip("/") for path in paths]


@functools.cache
def _session_without_metadata(pid: int) -> Any:
    """With no other credentials AWS's client asks a fixed address, which the user never gave."""
    from aiobotocore.session import AioSession

    session = AioSession()
    session.get_component("credential_provider").remove("iam-role")
    return session


@contextlib.contextmanager
def _opened(url: str, *, to_write: bool = False) -> Iterator[tuple[Any, str]]:
    """The file system and path of a URL. Its clients' many kinds of error become `StorageError`."""
    try:
        import fsspec

        protocol = url.partition("://")[0]
        kind = fsspec.get_filesystem_class(protocol)
        options = kind._get_kwargs_from_urls(url)
        if protocol in ("s3", "s3a") and os.environ.get(_METADATA_VARIABLE, "").lower() != "false":
            options["session"] = _session_without_metadata(os.getpid())
        fs = kind(**options, use_listings_cache=False)
        path = fs._strip_protocol(url)
        # The object stores are the asynchronous ones, and have no folders.
        if to_write and not fs.async_impl:
            fs.makedirs(path.rpartition("/")[0], exist_ok=True)
        yield fs, path
    except Exception as error:
        if isinstance(error, FileNotFoundError) and not to_write:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url) from None
        raise StorageError(errno.EIO, f"{type(error).__name__}: {error}", url) from error
