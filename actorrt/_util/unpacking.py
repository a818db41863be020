"""Unpacking msgpack in memory that is in proportion to its bytes. It is on the start-up path."""

from __future__ import annotations

import msgpack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# msgpack makes room for an array when it reads its length, so nested ones can each claim the whole input.
TRUSTED_LENGTH_MAX = 1024


def unpack_bounded(data: bytes | bytearray | memoryview, **options: Any) -> Any:
    """Raises ValueError for all that is malformed."""
    try:
        if len(data) > TRUSTED_LENGTH_MAX:
            walker = msgpack.Unpacker(max_buffer_size=len(data))
            walker.feed(data)
            walker.skip()  # It builds nothing, and fails unless all that the lengths promise is there.
            del walker
        return msgpack.unpackb(data, unicode_errors="surrogatepass", **options)
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise ValueError(f"malformed msgpack ({str(error) or type(error).__name__})") from None
