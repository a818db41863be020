"""Label selectors: `v`, `!v`, `in(a,b)` and `!in(a,b)` for each key, and lists of fallbacks."""

import functools
import re
from collections.abc import Mapping, Sequence

from actorrt.resources.labels import check_key, check_value

Selector = dict[str, str]
SelectorArgument = Mapping[str, str] | Sequence[Mapping[str, str]] | None


def parse_selectors(argument: SelectorArgument) -> list[Selector]:
    """Check a selector, or an ordered list of them. The result is never empty."""
    if argument is None:
        return [{}]
    selectors = argument if isinstance(argument, list | tuple) else [argument]
    parsed: list[Selector] = []
    for selector in selectors:
        if not isinstance(selector, Mapping):
            raise TypeError(
                f"label_selector must be a dict such as {{'region': 'us'}}, or a list of them, "
                f"not {argument!r}."
            )
        for key, expression in selector.items():
            check_key(key)
            if not isinstance(expression, str):
                raise TypeError(f"The selector for {key!r} must be a string, not {expression!r}. Quote it.")
            for value in parse_expression(expression)[1]:
                check_value(key, value, hint="A selector is v, !v, in(a,b) or !in(a,b). ")
        parsed.append(dict(selector))
    return parsed or [{}]


@functools.lru_cache(maxsize=4096)
def parse_expression(expression: str) -> tuple[bool, frozenset[str]]:
    """Whether it is negated, and the values that it names."""
    text = expression.strip()
    negated = text.startswith("!")
    text = text.removeprefix("!").strip()
    listed = re.fullmatch(r"in\s*\((.+)\)", text)
    return negated, frozenset(map(str.strip, listed[1].split(",")) if listed else [text])


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    """A negation also matches a node that lacks the key."""
    for key, expression in selector.items():
        negated, values = parse_expression(expression)
        if (labels.get(key) in values) == negated:
            return False
    return True
