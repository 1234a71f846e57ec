"""The options that set the fields of `Settings`, and the choice of the default method."""

import argparse
import re
from collections.abc import Collection
from dataclasses import fields
from typing import Any

from napari_hosvd.cli.options import FILE_ARGUMENT, add_device_option, create_list_parser
from napari_hosvd.errors import InputError
from napari_hosvd.methods import METHODS, PATCH, RANK_GOALS, MethodSpec, list_ignored_options
from napari_hosvd.settings import NOISE, NOISE_MODELS, STRENGTH, Settings
from napari_hosvd.typing import Ranks

DEFAULT_METHOD = PATCH


def _parse_ranks(text: str) -> Ranks:
    """Parse "40,50,60", or "40x50x60" as reports and the viewer print ranks."""
    return create_list_parser(int, "integers")(re.sub(r"(?<=\d)\s*[xX×]\s*(?=\d)", ",", text))


# The keywords of `add_argument`, by field of `Settings`.
_OPTIONS: dict[str, dict[str, Any]] = {
    "method": {
        "type": str.lower,
        "choices": METHODS,
        "help": f"default: {DEFAULT_METHOD.name}, unless an option or an output needs another",
    },
    "ranks": {
        "type": _parse_ranks,
        "metavar": "R,R,R",
        "help": "a rank per axis: (volumes,) inferior-superior, posterior-anterior, left-right; "
        "by default those with the least predicted error",
    },
    "compression": {"type": float, "metavar": "RATIO", "help": "the ranks for this compression"},
    "max_error": {
        "type": float,
        "metavar": "ERROR",
        "help": "the smallest ranks within this relative error",
    },
    "strength": {"type": float, "help": f"a factor on the noise level (default: {STRENGTH:g})"},
    "sigma": {"type": float, "help": "the noise level (default: estimated)"},
    "noise": {
        "type": str.lower,
        "choices": NOISE_MODELS,
        "help": f"the noise model (default: {NOISE})",
    },
    "coil_count": {
        "type": int,
        "metavar": "N",
        "help": "the number of coils combined by sum of squares (default: estimated)",
    },
    "preserve_noise_floor": {
        "action": argparse.BooleanOptionalAction,
        "help": "keep the expected magnitude instead of removing the noise floor",
    },
    "repair_slices": {
        "action": argparse.BooleanOptionalAction,
        "help": "fill the dropout slices of a series by tensor completion",
    },
}


def format_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def add_settings_options(parser: argparse.ArgumentParser) -> None:
    """Add an option for each field of `Settings`, and `--settings` for a file of them."""
    group = parser.add_argument_group("settings")
    group.add_argument(
        "--settings", **FILE_ARGUMENT, help="a JSON file of settings, which these options override"
    )
    rank_goals = group.add_mutually_exclusive_group()
    for name, keywords in _OPTIONS.items():
        methods = ", ".join(method.name for method in METHODS.values() if name in method.options)
        help_text = f"{methods}: {keywords['help']}" if methods else keywords["help"]
        container = rank_goals if name in RANK_GOALS else group
        container.add_argument(format_flag(name), **keywords).help = help_text
    add_device_option(group, default=None)


def resolve_settings(args: argparse.Namespace, *, needs_tucker: bool = False) -> Settings:
    """Combine the defaults, the settings file and the options, of which the last have priority."""
    from napari_hosvd.io.settings_file import read_settings

    options = {field.name: getattr(args, field.name) for field in fields(Settings)}
    given = {name: value for name, value in options.items() if value is not None}
    stored = read_settings(args.settings) if args.settings else {}
    if given.keys() & RANK_GOALS:
        stored = {name: value for name, value in stored.items() if name not in RANK_GOALS}
    values = stored | given
    settings = Settings.from_dict({"method": _select_method(values, needs_tucker).name} | values)
    # A settings file may hold the options of every method, but a typed option must have an effect.
    for name in list_ignored_options(settings.method):
        if name in given:
            raise InputError(f"{format_flag(name)} does not apply to --method {settings.method}.")
    if args.mask and not settings.method_spec.supports_mask:
        raise InputError(f"--mask does not apply to --method {settings.method}.")
    if needs_tucker and not settings.method_spec.produces_tucker:
        raise InputError(f"--method {settings.method} gives no Tucker decomposition to save.")
    return settings


def _select_method(names: Collection[str], needs_tucker: bool) -> MethodSpec:
    """Return the default method, unless only another reads `names` or has a Tucker form."""
    required_options = set(list_ignored_options(DEFAULT_METHOD.name)).intersection(names)
    candidates = (
        method
        for method in (DEFAULT_METHOD, *METHODS.values())
        if required_options.issubset(method.options)
        and (method.produces_tucker or not needs_tucker)
    )
    return next(candidates, DEFAULT_METHOD)


def is_phase_used(args: argparse.Namespace, settings: Settings) -> bool:
    """Return whether a magnitude is paired with its phase automatically.

    It is not if the settings describe the noise of a magnitude, nor for a Tucker decomposition,
    whose ranks a varying phase raises.
    """
    describes_magnitude = settings.sigma is not None or settings.noise == "rician"
    return not (
        args.no_phase
        or describes_magnitude
        or settings.coil_count
        or settings.preserve_noise_floor
        or settings.method_spec.produces_tucker
    )
