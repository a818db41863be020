"""The process-wide settings of Python and of common libraries.

Each is named by the module that must be imported for it to apply, its group here, and its key in that group.
"""

import contextlib
import importlib
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from actorrt.actors import worker_state
from actorrt.actors.state.settings import log_settings, loguru_settings
from actorrt.actors.state.values import ABSENT
from actorrt.node import imports
from actorrt.node.imports import is_own

Name = tuple[str, Any]  # A group, and a key in it.
Values = dict[tuple[str, Name], Any]  # By module and name. Only what differs from its default.


class Setting(NamedTuple):
    default: Any
    read: Callable[[Any], Any]  # Each takes the library's module.
    write: Callable[[Any, Any], object]


def _attribute(path: str, default: Any) -> Setting:
    owner, _, name = path.rpartition(".")
    find: Callable[[Any], Any] = operator.attrgetter(owner) if owner else lambda module: module
    return Setting(
        default, operator.attrgetter(path), lambda module, value: setattr(find(module), name, value)
    )


def _pair(getter: str, setter: str, default: Any) -> Setting:
    read, write = operator.attrgetter(getter), operator.attrgetter(setter)
    return Setting(default, lambda module: read(module)(), lambda module, value: write(module)(value))


def _keywords(getter: str, setter: str, key: str, default: Any) -> Setting:
    read, write = operator.attrgetter(getter), operator.attrgetter(setter)
    return Setting(default, lambda it: read(it)()[key], lambda it, value: write(it)(**{key: value}))


def _default_device(torch: Any) -> str | None:
    """The type of torch's default device. Its index is left out, since a worker has its own GPUs."""
    context = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    return context and str(context.device.type)


_TORCH = {
    "default dtype": Setting(
        "float32",
        lambda torch: str(torch.get_default_dtype()).removeprefix("torch."),
        lambda torch, name: torch.set_default_dtype(getattr(torch, name)),
    ),
    "default device": Setting(None, _default_device, lambda torch, name: torch.set_default_device(name)),
    "deterministic algorithms": Setting(
        (False, False),
        lambda torch: (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        ),
        lambda torch, mode: torch.use_deterministic_algorithms(mode[0], warn_only=mode[1]),
    ),
    "anomaly detection": Setting(
        (False, True),
        lambda torch: (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()),
        lambda torch, mode: torch.set_anomaly_enabled(*mode),
    ),
    # It sets a flag of the CPU, and has no getter.
    "flush denormal": Setting(
        False, lambda _: not sys.float_info.min / 2, lambda it, on: it.set_flush_denormal(on)
    ),
    "grad": _pair("is_grad_enabled", "set_grad_enabled", True),
    "matmul precision": _pair("get_float32_matmul_precision", "set_float32_matmul_precision", "highest"),
    "warn always": _pair("is_warn_always_enabled", "set_warn_always", False),
    "sharing": _pair(
        "multiprocessing.get_sharing_strategy", "multiprocessing.set_sharing_strategy", "file_descriptor"
    ),
    "attention fast path": _pair(
        "backends.mha.get_fastpath_enabled", "backends.mha.set_fastpath_enabled", True
    ),
    **{
        f"{name} attention": _pair(
            f"backends.cuda.{name}_sdp_enabled", f"backends.cuda.enable_{name}_sdp", True
        )
        for name in ("flash", "math", "mem_efficient", "cudnn")
    },
    **{
        path: _attribute(path, default)
        for path, default in {
            "backends.cudnn.enabled": True,
            "backends.cudnn.deterministic": False,
            "backends.cudnn.benchmark": False,
            "backends.cudnn.allow_tf32": True,
            "backends.cuda.matmul.allow_fp16_reduced_precision_reduction": True,
            "backends.cuda.matmul.allow_bf16_reduced_precision_reduction": True,
            "backends.mkldnn.enabled": True,
            "backends.mkldnn.deterministic": False,
            "backends.fp32_precision": "none",
            "backends.cuda.matmul.fp32_precision": "none",
            "utils.deterministic.fill_uninitialized_memory": True,
            "_tensor_str.PRINT_OPTS.precision": 4,
            "_tensor_str.PRINT_OPTS.threshold": 1000,
            "_tensor_str.PRINT_OPTS.edgeitems": 3,
            "_tensor_str.PRINT_OPTS.linewidth": 80,
            "_tensor_str.PRINT_OPTS.sci_mode": None,
        }.items()
    },
}
_NUMPY_ERRORS = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
_NUMPY_PRINTING = {
    "precision": 8,
    "threshold": 1000,
    "edgeitems": 3,
    "linewidth": 75,
    "suppress": False,
    "sign": "-",
    "nanstr": "nan",
    "infstr": "inf",
    "floatmode": "maxprec",
    "legacy": False,
    "formatter": None,
}
_JAX = {
    "jax_enable_x64": False,
    "jax_default_matmul_precision": None,
    "jax_disable_jit": False,
    "jax_debug_nans": False,
    "jax_default_prng_impl": "threefry2x32",
    "jax_numpy_rank_promotion": "allow",
}

SETTINGS: dict[str, dict[str, Setting]] = {
    "sys": {
        "recursion limit": _pair("getrecursionlimit", "setrecursionlimit", 1000),
        "digits": _pair("get_int_max_str_digits", "set_int_max_str_digits", 4300),
        "argv": Setting(
            None,
            lambda _: None if sys.argv == worker_state.first_argv else sys.argv[:],
            lambda _, argv: sys.argv.__setitem__(
                slice(None), worker_state.first_argv if argv is None else argv
            ),
        ),
    },
    "csv": {"field size": _pair("field_size_limit", "field_size_limit", 128 * 1024)},
    "decimal": {
        name: Setting(
            default,
            lambda decimal, name=name: getattr(decimal.getcontext(), name),  # type: ignore[misc]
            lambda decimal, value, name=name: setattr(decimal.getcontext(), name, value),  # type: ignore[misc]
        )
        for name, default in (("prec", 28), ("rounding", "ROUND_HALF_EVEN"))
    },
    "locale": {
        "all": Setting(
            None,
            lambda locale: None if _has_plain_locale(locale) else locale.setlocale(locale.LC_ALL),
            lambda locale, name: name and locale.setlocale(locale.LC_ALL, name),
        )
    },
    "socket": {"timeout": _pair("getdefaulttimeout", "setdefaulttimeout", None)},
    "multiprocessing": {
        "start method": Setting(
            None,
            lambda it: (
                method if (method := it.get_start_method(True)) != it.get_all_start_methods()[0] else None
            ),
            lambda it, method: it.set_start_method(method, force=True),
        )
    },
    "joblib": {
        "our backend": Setting(
            False,
            lambda joblib: "actorrt" in joblib.parallel.BACKENDS,
            lambda _, is_registered: is_registered and importlib.import_module("actorrt.integrations.joblib"),
        )
    },
    "mpmath": {"precision": _attribute("mp.prec", 53)},
    "torch": _TORCH,
    "numpy": {
        **{key: _keywords("geterr", "seterr", key, default) for key, default in _NUMPY_ERRORS.items()},
        **{
            key: _keywords("get_printoptions", "set_printoptions", key, default)
            for key, default in _NUMPY_PRINTING.items()
        },
    },
    "jax": {
        name: Setting(
            default,
            operator.attrgetter(f"config.{name}"),
            lambda jax, value, name=name: jax.config.update(name, value),  # type: ignore[misc]
        )
        for name, default in _JAX.items()
    },
    "hydra.core.hydra_config": {
        "config": Setting(
            None,
            lambda it: it.HydraConfig.instance().cfg,
            lambda it, config: setattr(it.HydraConfig.instance(), "cfg", config),
        )
    },
}


def _has_plain_locale(locale: Any) -> bool:
    return all(locale.setlocale(it) == "C" for it in (locale.LC_COLLATE, locale.LC_NUMERIC, locale.LC_TIME))


class SettingsGroup(NamedTuple):
    """Settings that are read together."""

    library: str
    read: Callable[..., Iterator[tuple[str, Any, Any]]]  # The module, key and value of all but defaults.
    write: Callable[[Any, Any, Any], object]  # Takes the library, a key, and a value or ABSENT.
    takes_keys: bool = False  # Whether `read` is quicker if it is also given the keys that are wanted.


def _group_of(library: str) -> SettingsGroup:
    def read(module: Any) -> Iterator[tuple[str, Any, Any]]:
        for key, setting in SETTINGS[library].items():
            try:
                value = setting.read(module)
            except (AttributeError, KeyError, RuntimeError):  # Another version, or one that is half imported.
                continue
            if not is_same(value, setting.default):
                yield library, key, value

    def write(module: Any, key: str, value: Any) -> None:
        setting = SETTINGS[library][key]
        setting.write(module, setting.default if value is ABSENT else value)

    return SettingsGroup(library, read, write)


def _options(
    library: str, current: Callable[[Any], Any], defaults: Callable[[Any], Any], write: Callable[..., object]
) -> SettingsGroup:
    """The group of settings of a library that lists its options and their defaults."""

    def read(module: Any) -> Iterator[tuple[str, Any, Any]]:
        usual = defaults(module)
        for key, value in current(module).items():
            if not is_same(value, usual.get(key, ABSENT)):
                yield library, key, value

    return SettingsGroup(
        library, read, lambda it, key, value: write(it, key, defaults(it)[key] if value is ABSENT else value)
    )


def _pandas_options(pandas: Any) -> dict[str, Any]:
    config = pandas._config.config
    return {key: config._get_root(key)[0][key.rpartition(".")[2]] for key in config._registered_options}


def _rc_params(matplotlib: Any) -> dict[str, Any]:
    """A notebook's backend, or one with windows, is of no use to a worker."""
    params = dict(dict.items(matplotlib.rcParams))
    if params["backend"] not in ("agg", "Agg", "pdf", "svg"):
        del params["backend"]
    return {key: value for key, value in params.items() if key != "interactive"}


def _read_resolvers(omegaconf: Any) -> Iterator[tuple[str, Any, Any]]:
    for name, resolver in omegaconf.basecontainer.BaseContainer._resolvers.items():
        if not name.startswith("oc."):
            yield "omegaconf", name, resolver


def _write_resolver(omegaconf: Any, name: str, resolver: Any) -> None:
    resolvers = omegaconf.basecontainer.BaseContainer._resolvers
    resolvers.pop(name, None) if resolver is ABSENT else resolvers.update({name: resolver})


def _read_flags(absl: Any) -> Iterator[tuple[str, Any, Any]]:
    if absl.FLAGS.is_parsed():
        yield "absl.flags", None, True
    for module, flags in absl.FLAGS.flags_by_module_dict().items():
        is_libraries = imports.spec_of(module) is not None and not is_own(module)
        for flag in flags:
            if not (is_libraries and flag.using_default_value):
                yield "absl.flags", flag.name, (flag.value, flag.present)


def _write_flag(absl: Any, name: str | None, value: Any) -> None:
    if value is ABSENT:
        return
    if name is None:
        absl.FLAGS.mark_as_parsed()
        return
    if name not in absl.FLAGS:  # The script defined it, or a module that may yet define it again.
        absl.DEFINE(absl.ArgumentParser(), name, None, "", allow_override=True, module_name=sys.argv[0])
    flag = absl.FLAGS[name]
    flag.value, flag.present = value
    flag.using_default_value = False


GROUPS: dict[str, SettingsGroup] = {
    **{library: _group_of(library) for library in SETTINGS},
    "logging": SettingsGroup("logging", log_settings.read, log_settings.write, takes_keys=True),
    "loguru": SettingsGroup("loguru", loguru_settings.read, loguru_settings.write),
    "pandas": _options(
        "pandas",
        _pandas_options,
        lambda pandas: {
            key: option.defval for key, option in pandas._config.config._registered_options.items()
        },
        lambda pandas, key, value: pandas.set_option(key, value),
    ),
    "sklearn": _options(
        "sklearn",
        lambda sklearn: sklearn.get_config(),
        lambda sklearn: sklearn._config._global_config,
        lambda sklearn, key, value: sklearn.set_config(**{key: value}),
    ),
    "matplotlib": _options(
        "matplotlib",
        _rc_params,
        lambda matplotlib: dict(dict.items(matplotlib.rcParamsOrig)),
        lambda matplotlib, key, value: dict.__setitem__(matplotlib.rcParams, key, value),
    ),
    "omegaconf": SettingsGroup("omegaconf", _read_resolvers, _write_resolver),
    "absl": SettingsGroup("absl.flags", _read_flags, _write_flag),
}


def is_same(one: Any, other: Any) -> bool:
    if one is other:
        return True
    if type(one) in (tuple, list):
        return type(one) is type(other) and len(one) == len(other) and all(map(is_same, one, other))
    is_plain = isinstance(one, int | float | str) or type(one).__name__ == "Cycler"
    return is_plain and isinstance(other, type(one) | int | float) and bool(one == other)


def read_group(group: str, keys: list[Any] | None = None) -> Values:
    """With `keys`, other settings may be left out."""
    values: Values = {}
    wanted = [keys] if GROUPS[group].takes_keys else []
    if (library := sys.modules.get(GROUPS[group].library)) is not None:
        with contextlib.suppress(Exception):  # Another version, a stand-in, or one that is half imported.
            for module, key, value in GROUPS[group].read(library, *wanted):
                values[module, (group, key)] = value
    return values


def read_named(names: list[Name]) -> list[Any]:
    """The value of each, or ABSENT."""
    found: dict[Name, Any] = {}
    for group in {name[0] for name in names}:
        keys = [name[1] for name in names if name[0] == group]
        found |= {name: value for (_, name), value in read_group(group, keys).items()}
    return [found.get(name, ABSENT) for name in names]


def read_all() -> Values:
    values: Values = {}
    for name, group in GROUPS.items():
        if group.library in sys.modules:
            values.update(read_group(name))
    return values


def write(name: Name, value: Any) -> None:
    group = GROUPS[name[0]]
    group.write(sys.modules[group.library], name[1], value)


def differences(before: Values, now: Values) -> dict[str, list[tuple[Any, Any]]]:
    """The names and new values, by module."""
    changes: dict[str, list[tuple[Any, Any]]] = {}
    for (module, name), value in {**dict.fromkeys(before, ABSENT), **now}.items():
        if not is_same(value, before.get((module, name), ABSENT)):
            changes.setdefault(module, []).append((name, value))
    return changes


def can_shape_imports(values: Values) -> bool:
    """Whether a module that is imported under these settings may compute other values."""
    return any(name[0] in ("torch", "jax") for _, name in values)
