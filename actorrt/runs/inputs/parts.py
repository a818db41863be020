"""A fingerprint as a journal holds it, and the words for how two of them differ."""

# By the name of each part: its digest, and its value in words if that is short and no secret.
Fingerprint = dict[str, list[str | None]]
OF_SOURCE = "source:"  # It begins the digest of a part that is code in a module, and not a value.

_SHOWN_CHARS_MAX = 300
_CHANGES_MAX = 12


def differences(old: Fingerprint, new: Fingerprint) -> list[str]:
    changes = []
    for name in {**old, **new}:
        (was_digest, was), (digest, now) = (it.get(name, (None, "absent")) for it in (old, new))
        if was_digest == digest:
            continue
        if was and now and was != now:
            changes.append(f"{name} was {shorten(was)} and is now {shorten(now)}")
        else:
            verb = "is new" if was_digest is None else "is gone" if digest is None else "has changed"
            changes.append(f"{name} {verb}")
    return changes


def in_words(changes: list[str]) -> str:
    more = len(changes) - _CHANGES_MAX
    return "; ".join(changes[:_CHANGES_MAX]) + f"; and {more} more" * (more > 0)


def shorten(text: str) -> str:
    half = _SHOWN_CHARS_MAX // 2
    return text if len(text) <= _SHOWN_CHARS_MAX else f"{text[:half]} ... {text[-half:]}"
