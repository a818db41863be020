"""The space, scheduler, searcher and callbacks of a sweep file, which have their Python names."""

import difflib
import functools
import inspect
import os
import re
from collections.abc import Callable
from typing import Any

from actorrt import tune
from actorrt._util.config_file import Entry, suggest
from actorrt.tune.search import domains
from actorrt.tune.search.space import Space
from actorrt.tune.stopping import StopRule

_OPTION_LISTS = ("choice", "grid_search")
_NEED_CHECKPOINTS = ("PopulationBasedTraining", "ResourceChangingScheduler")
# How other tools spell a distribution: by these keys, with any of the settings beside them, or as a call.
_OTHER_TOOLS_KEYS = (
    *("values", "value", "_value", "bounds", "range", "min max", "low high", "lower upper", "start stop"),
    *("minval maxval", "min_value max_value", "lower_bound upper_bound", "distribution mu sigma"),
)
_OTHER_TOOLS_SETTINGS = {"type", "_type", "distribution", "log", "log_scale", "scale", "step", "q", "default"}
_OTHER_TOOLS_CALLS = r"interval|a?range|linspace|logspace|(suggest_)?categorical|suggest_\w+|log_uniform"
_EXAMPLE = "{loguniform: [1e-4, 1]} or {choice: [16, 64]}"


def _exported(wanted: Callable[[Any], bool]) -> dict[str, Any]:
    return {name: getattr(tune, name) for name in dir(tune) if wanted(getattr(tune, name))}


@functools.cache
def _distributions() -> dict[str, Any]:
    return _exported(
        lambda it: inspect.isfunction(it) and it.__module__ == domains.__name__ and it is not tune.sample_from
    )


def read_space(entry: Entry) -> dict[str, Any]:
    space = {name: _parameter(field, is_option=False) for name, field in entry.fields().items()}
    _build(entry, Space, space)
    return space


def _parameter(entry: Entry, is_option: bool) -> Any:
    distributions = _distributions()
    if entry.is_list:
        if not is_option:
            raise entry.error(
                f"{entry.name} is a bare list. Write {{grid_search: [...]}} for each value, "
                "{choice: [...]} for one at random, or {choice: [[...]]} to pass the list itself."
            )
        return [_parameter(item, is_option) for item in entry.items()]
    if not entry.is_mapping:
        return _constant(entry, is_option)
    fields = entry.fields()
    if _is_other_tools_distribution(fields):
        raise entry.error(
            f"{entry.name} needs a distribution by its name, such as {{uniform: [0, 1]}}, {_EXAMPLE}. "
            f"For constants, write keys such as `{entry.name}.{next(iter(fields))}`."
        )
    for name, field in fields.items():
        if name in distributions:
            if len(fields) > 1:
                other = next(key for key in fields if key != name)
                raise fields[other].error(f"{other!r} cannot stand beside {name}. Check the indentation.")
            return _distribution(field, distributions[name])
        is_near = difflib.get_close_matches(name.lower(), distributions, cutoff=0.85)
        if len(fields) == 1 and (is_near or (field.is_list and not is_option)):
            raise field.error(f"unknown distribution {name!r}. {suggest(name, distributions)}")
    return {name: _parameter(field, is_option) for name, field in fields.items()}


def _constant(entry: Entry, is_option: bool) -> Any:
    text = entry.text()
    if is_option and not entry.is_plain:
        return entry.value()
    call = re.match(r"(?:\w+\.)*(\w+) *([(\[:])", text)
    is_distribution = call is not None and (
        call[1] in _distributions()
        or (call[2] == "(" and re.fullmatch(_OTHER_TOOLS_CALLS, call[1], re.IGNORECASE) is not None)
        or (entry.is_plain and re.fullmatch(r"(tag|sort|shuffle|int|float)\(.*\w\(.*", text) is not None)
    )
    if is_distribution or (entry.is_plain and not text):
        raise entry.error(
            f"{entry.name} needs a value, or a distribution such as {{uniform: [0, 1]}}, {_EXAMPLE}."
        )
    # Between brackets, YAML splits `(64, 64)` at its comma.
    if entry.is_plain and (text.count("(") != text.count(")") or re.fullmatch(r"\(.*,.*\)", text)):
        raise entry.error(
            f"{text!r} is read as text, since YAML has no tuples. Write lists, as in "
            "{choice: [[64, 64], [128, 128]]}. If it is text, quote it."
        )
    return entry.value()


def _is_other_tools_distribution(fields: dict[str, Entry]) -> bool:
    names = {name.lower() for name in fields}
    return not any(field.is_mapping for field in fields.values()) and any(
        keys <= names <= keys | _OTHER_TOOLS_SETTINGS
        for keys in (set(spelling.split()) for spelling in _OTHER_TOOLS_KEYS)
    )


def leaf_values(node: Any, name: str = "") -> dict[str, list[Any]]:
    """The constants and distributions that each parameter may take, under names such as `optimizer.lr`."""
    if isinstance(node, domains.Choice):
        parts = [leaf_values(option, name) for option in node.options]
    elif isinstance(node, dict):
        parts = [leaf_values(child, f"{name}.{key}" if name else key) for key, child in node.items()]
    else:
        return {name: [node]}
    values: dict[str, list[Any]] = {}
    for part in parts:
        for leaf, found in part.items():
            values.setdefault(leaf, []).extend(found)
    return values


def _distribution(entry: Entry, function: Callable[..., Any]) -> Any:
    if entry.name in _OPTION_LISTS:
        return _build(entry, function, [_parameter(item, is_option=True) for item in entry.items()])
    if entry.is_mapping:
        return _build(entry, function, **_keywords(entry, function))
    return _build(entry, function, *(item.number() for item in entry.items()))


def read_scheduler(entry: Entry) -> Any:
    classes = _exported(lambda it: isinstance(it, type) and issubclass(it, tune.FIFOScheduler))
    name, settings = _named(entry, classes)
    if name in _NEED_CHECKPOINTS:
        raise entry.error(f"{name} needs checkpoints, which a command does not report. Use tune.run.")
    return _build(entry, classes[name], **_keywords(settings, classes[name]))


def read_searcher(entry: Entry) -> Any:
    classes = _exported(lambda it: isinstance(it, type) and hasattr(it, "_suggest"))
    name, settings = _named(entry, classes)
    keywords = _keywords(settings, classes[name])
    if settings and keywords.get("sampler") is not None:
        keywords["sampler"] = _optuna_sampler(settings.fields()["sampler"])
    if settings and keywords.get("learn_from") is not None:
        given = settings.fields()["learn_from"]
        keywords["learn_from"] = [_run_path(it) for it in (given.items() if given.is_list else [given])]
    return _build(entry, classes[name], **keywords)


def _run_path(entry: Entry) -> str:
    path = entry.text()
    return path if "://" in path else os.path.join(entry.folder, os.path.expanduser(path))


def read_callbacks(entry: Entry, classes: dict[str, Any]) -> list[Any]:
    named = [(item, *_named(item, classes)) for item in (entry.items() if entry.is_list else [entry])]
    return [_build(item, classes[name], **_keywords(given, classes[name])) for item, name, given in named]


def read_stop(entry: Entry) -> Any:
    fields = entry.fields()
    if list(fields) == ["Plateau"]:
        return _build(entry, tune.Plateau, **_keywords(fields["Plateau"], tune.Plateau))
    thresholds = {name: field.number() for name, field in fields.items()}
    _build(entry, StopRule, thresholds)
    return thresholds


def _optuna_sampler(entry: Entry) -> Any:
    try:
        from optuna import samplers
    except ImportError:
        raise entry.error("a sampler needs Optuna: pip install optuna.") from None
    names = [name for name in samplers.__all__ if name.endswith("Sampler") and name != "BaseSampler"]
    name, settings = _named(entry, dict.fromkeys(names))
    return _build(entry, getattr(samplers, name), **_keywords(settings, getattr(samplers, name)))


def _named(entry: Entry, classes: dict[str, Any]) -> tuple[str, Entry | None]:
    """Read `Name` or `Name: {settings}`."""
    if not entry.is_mapping:
        if (name := entry.text()) not in classes:
            raise entry.error(f"unknown {entry.name} {name!r}. {suggest(name, classes)}")
        return name, None
    fields = entry.fields(classes)
    if len(fields) != 1:
        raise entry.error(f"{entry.name} takes one name, with its settings indented beneath it.")
    [(name, settings)] = fields.items()
    return name, None if settings.value() is None else settings


def _keywords(entry: Entry | None, function: Callable[..., Any]) -> dict[str, Any]:
    fields = entry.fields(inspect.signature(function).parameters) if entry else {}
    return {name: field.value() for name, field in fields.items()}


def _build(entry: Entry, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **keywords)
    except TypeError as error:
        raise entry.error(f"{function.__name__} takes {', '.join(signature.parameters)}: {error}.") from None
    try:
        return function(*args, **keywords)
    except (TypeError, ValueError, ImportError) as error:
        raise entry.error(str(error)) from None
