"""Random changes to an input. Those that know its format get past the syntax, to the code behind it."""

import json
import math
import re

import msgpack

_ODD_BYTES = [b"\0", b"\xff", b"\xc1JRN", b"\xdd\xff\xff\xff\xff", b"\xdc\x7f\xff", b"\x91" * 2000, b"\r"]
_ODD_VALUES = [
    *(None, True, 0, -1, 3, 1 << 40, -(1 << 63), 0.5, 1e308, math.inf, math.nan),
    *("", "x", "\ud800", "min", [], [[]], [0, 0], {}, {"a": None}),
]
_PLAIN_WORDS = r"""
    ~ true 0 -1 0.5 1.0000001 1e308 5e-324 .inf -.inf 1e999 100000000000 007 "" [] {} [[]] [0,1] é
    *opt *none &new !!binary !!str <<: ? --- %YAML | > - , : ' " # ${x} ${ "\0" "\ud800" "\UFFFFFFFF"
"""
_ODD_WORDS = [*_PLAIN_WORDS.split(), "{a: b}", "{[]: 1}", "&a [*a]", "\xa0", "\t", "\n", "9" * 99, "9" * 5000]
_WORD = re.compile(rb"\[[^][\n]*\]|\{[^{}\n]*\}|[\w.+-]+")


def of_bytes(data, rng):
    start = rng.randint(0, len(data))
    end = start + rng.choice([0, 1, 1, 4, len(data)])
    source = rng.randint(0, len(data))
    new = rng.choice([b"", rng.randbytes(1), rng.choice(_ODD_BYTES), data[source : source + 40]])
    return data[:start] + new + data[end:]


def of_text(data, rng):
    words = list(_WORD.finditer(data))
    if not words or rng.random() < 0.1:
        return of_bytes(data, rng)
    old = rng.choice(words)
    new = rng.choice(words)[0] if rng.random() < 0.2 else rng.choice(_ODD_WORDS).encode()
    return data[: old.start()] + new + data[old.end() :]


def of_msgpack(data, rng):
    text = {"unicode_errors": "surrogatepass"}
    return _of_tree(
        data, rng, lambda data: msgpack.unpackb(data, **text), lambda tree: msgpack.packb(tree, **text)
    )


def of_json(data, rng):
    return _of_tree(data, rng, json.loads, lambda tree: json.dumps(tree, indent=1).encode())


def _of_tree(data, rng, load, dump):
    if rng.random() < 0.2:
        return of_bytes(data, rng)
    try:
        top = [load(data)]
        holder, key = rng.choice(list(_places(top)))
        if holder is not top and rng.random() < 0.2:
            del holder[key]
        else:
            holder[key] = rng.choice(_ODD_VALUES)
        return dump(top[0])
    except (ValueError, TypeError, RecursionError):
        return of_bytes(data, rng)


def _places(node):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from _places(node[key])
