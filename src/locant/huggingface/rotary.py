"""Rotary positions and their scalings, to and from the config.json of transformers."""

import math
from typing import Any

from locant.errors import InputError
from locant.huggingface.checkpoint import ConfigJson
from locant.positions.parser import parse
from locant.positions.registry import SCHEMES, option_defaults

# For each scaling that the two name alike, our options and their keys.
_OPTIONS = {
    "dynamic": {},
    "llama3": {"low_freq_factor": "low_freq_factor", "high_freq_factor": "high_freq_factor"},
    "yarn": {"fast_turns": "beta_fast", "slow_turns": "beta_slow"},
    "longrope": {"short_factors": "short_factor", "long_factors": "long_factor"},
}
_TYPES = ("default", "linear", "proportional", *_OPTIONS)


def scheme_text(name: str, options: dict[str, Any]) -> str:
    """A scheme's string, without the options that have their defaults."""
    defaults = option_defaults(SCHEMES[name])
    given = (f"{key}={value}" for key, value in options.items() if value != defaults[key])
    return f"{name}({', '.join(given)})"


def options_of(scheme: str, name: str) -> dict[str, Any]:
    """The options of the scheme's first term if it has this name, and otherwise the defaults."""
    first = parse(scheme)[0]
    return first.settings if first.name == name else option_defaults(SCHEMES[name])


def our_scheme(model: ConfigJson, base: float, fraction: float, may_be_partial: bool) -> str:
    """Our scheme string. `base` and `fraction` are top-level keys of an older config.json."""
    rope = model.settings.get("rope_scaling") or model.settings.get("rope_parameters") or {}
    if not isinstance(rope, dict) or any(isinstance(value, dict) for value in rope.values()):
        raise InputError(f"{model.name} does not give one set of rotary parameters for all layers.")
    rope = {key: value for key, value in rope.items() if value is not None}
    if (kind := rope.get("rope_type", rope.get("type", "default"))) not in _TYPES:
        raise InputError(
            f"{model.name} has the rotary scaling {kind}, and locant imports {', '.join(_TYPES)}."
        )
    fraction = rope.get("partial_rotary_factor", fraction)
    options = {"base": rope.get("rope_theta", base), "layout": "split", "fraction": fraction}
    if kind == "proportional":
        options |= {"proportional": fraction != 1, "factor": rope.get("factor", 1)}
    elif fraction != 1 and not may_be_partial:
        raise InputError(f"{model.name} has a partial_rotary_factor, which its family ignores.")
    elif kind != "default":
        options |= _scaling(model, kind, rope)
    return scheme_text("rotary", options)


def _scaling(model: ConfigJson, kind: str, rope: dict[str, Any]) -> dict[str, Any]:
    longest, key = model.setting("max_position_embeddings"), "original_max_position_embeddings"
    trained = longest if kind == "dynamic" else model.settings.get(key) or rope.get(key, longest)
    if "factor" not in rope and kind not in ("yarn", "longrope"):
        raise InputError(f"{model.name} has the rotary scaling {kind}, and gives it no factor.")
    factor = rope.get("factor", longest / trained)
    if kind == "linear":
        return {"factor": factor}
    options = {"scaling": kind, "factor": factor, "trained_length": trained}
    options |= {ours: rope[theirs] for ours, theirs in _OPTIONS[kind].items() if rope.get(theirs)}
    if kind == "yarn":
        options["ramp"] = "pairs" if rope.get("truncate", True) else "unrounded"
        if rope.get("mscale") and rope.get("mscale_all_dim"):
            over, under = (
                0.1 * rope[x] * math.log(factor) + 1 for x in ("mscale", "mscale_all_dim")
            )
            options["attention_factor"] = over / under
    if kind in ("yarn", "longrope") and "attention_factor" in rope:
        options["attention_factor"] = rope["attention_factor"]
        options["factor"] = factor if kind == "yarn" else 1  # LongRoPE's factor only sets this
    return options


def rope_settings(scheme: str, longest: int) -> dict[str, Any]:
    """The keys of config.json, in the form that transformers 4 and 5 both read."""
    ours = options_of(scheme, "rotary")
    kind, trained = ours["scaling"], ours["trained_length"]
    if kind in _OPTIONS:
        rope = {theirs: ours[option] for option, theirs in _OPTIONS[kind].items()}
        if kind == "dynamic":
            longest = trained
        elif kind != "llama3" or longest <= trained:  # Llama 3's factor is not their ratio
            longest = round(trained * ours["factor"])
        rope |= {} if kind == "dynamic" else {"original_max_position_embeddings": trained}
    else:
        rope, kind = {}, "proportional" if ours["proportional"] else "linear"
    if kind == "longrope":
        rope["short_factor"] = rope["short_factor"] or [1.0] * len(rope["long_factor"])
    if ours["ramp"] == "unrounded":
        rope["truncate"] = False
    if ours["attention_factor"]:
        rope["attention_factor"] = ours["attention_factor"]
    rope |= {"rope_type": kind, "factor": float(ours["factor"])}
    return {
        "max_position_embeddings": longest,
        "rope_theta": float(ours["base"]),
        "partial_rotary_factor": float(ours["fraction"]),
        "rope_scaling": None if kind == "linear" and ours["factor"] == 1 else rope,
    }
