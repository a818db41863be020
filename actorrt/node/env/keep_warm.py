"""The variable that has templates outlive their program."""

from collections.abc import Mapping

VARIABLE = "ACTORRT_KEEP_WARM"


def seconds(env: Mapping[str, str]) -> float:
    """For how long an idle template is kept. 0 is off."""
    text = env.get(VARIABLE, "").strip() or "0"
    if not text.replace(".", "", 1).isdecimal():
        raise ValueError(
            f"{VARIABLE} must be a number of seconds, such as 600, not {text!r}. "
            "Unset it, or set it to 0, to keep no template."
        )
    return float(text)
