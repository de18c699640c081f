"""Finds the plug-ins that a config uses, and fingerprints what they compute."""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax

from locant.config.schema import Config
from locant.data.huggingface_tokeniser import open_vocabulary
from locant.errors import LocantError
from locant.models.encoder_only import TYPE
from locant.plugins.code import Code
from locant.plugins.loading import load_again
from locant.plugins.registry import PLUGINS, Kind, Plugin, sources
from locant.positions.combined import Combined
from locant.positions.fingerprint import Usage, fingerprint
from locant.positions.registry import SCHEMES
from locant.positions.schemes.grid import COLUMN, ROW
from locant.tasks.build import abstract_weights
from locant.tasks.model_checks import WEIGHTS_AT, plugin_schemes, stack_schemes
from locant.tasks.registry import describe

Setting = tuple[Config, bytes | None]  # with the vocabulary's file
# Held-out sentences and outputs may be this many times as long as a training sequence.
_BEYOND_TRAINING = 4
_GRID_SIDE = 16


def used_plugins(config: Config) -> dict[str, Plugin]:
    """The user's schemes, loss and metric that training calls, under labels such as "loss 'l2'"."""
    used: list[tuple[Kind, str]] = [("scheme", name) for name in plugin_schemes(config.model)]
    used += [("loss", config.train.loss), ("metric", config.decode.best_by)]
    return {
        f"{kind} {name!r}": PLUGINS[kind, name] for kind, name in used if (kind, name) in PLUGINS
    }


def plugin_code(config: Config, vocabulary: bytes | None) -> dict[str, Code]:
    """The code of each plug-in that the config uses. This runs the user's schemes."""
    code = {label: plugin.code() for label, plugin in used_plugins(config).items()}
    for name in plugin_schemes(config.model):
        label, schemes = f"scheme {name!r}", stack_schemes(config)
        # A hook may assume more of its input than the manual promises. Then only its source counts.
        with contextlib.suppress(Exception):
            fingerprints = {
                role: fingerprint(_with_pieces(scheme, vocabulary), name, _usage(config))
                for role, scheme in schemes.items()
                if any(type(term) is SCHEMES[name] for term in scheme.bind({}).terms)
            }
            code[label] = replace(code[label], fingerprints=fingerprints)
    return code


def plugin_code_on_cpu(settings: Sequence[Setting]) -> list[dict[str, Code]]:
    """As `plugin_code`, but in a subprocess if this one would open an accelerator.

    A scheme from a script or a notebook exists only here, and so will be trained here too.
    """
    on_cpu = jax.config.values["jax_platforms"] == "cpu"
    has_schemes = any(plugin_schemes(config.model) for config, _ in settings)
    used = (plugin for config, _ in settings for plugin in used_plugins(config).values())
    if on_cpu or not has_schemes or not all(plugin.source for plugin in used):
        return [plugin_code(*setting) for setting in settings]
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": path}
    with TemporaryDirectory() as folder:
        file = Path(folder, "settings")
        file.write_bytes(pickle.dumps((sources(), settings)))
        command = [sys.executable, "-P", "-m", __name__, str(file)]
        ended = subprocess.run(command, env=environment, capture_output=True, text=True)
        if ended.returncode:
            cause = ended.stderr.strip().rpartition("\n")[2]
            raise LocantError(f"another process could not run the plug-ins: {cause}")
        return pickle.loads(file.read_bytes())


def position_tables(config: Config, vocab_size: int, summary: dict[str, Any]) -> list[str]:
    """The names of the terms that learn an embedding for each position up to a length limit."""
    limited = [
        (WEIGHTS_AT[role], str(term.name), limit)
        for role, scheme in stack_schemes(config).items()
        for term in scheme.bind({}).terms
        if (limit := term.length_limit())
    ]
    weights, names = abstract_weights(config, vocab_size, summary) if limited else {}, set()
    for (stack, module), name, limit in limited:
        leaves = jax.tree.leaves(weights[stack].get(module, {}).get(name))
        if any(size >= limit for leaf in leaves for size in leaf.shape):
            names.add(name)
    return sorted(names)


def _with_pieces(scheme: Combined, vocabulary: bytes | None) -> Combined:
    if not (vocabulary and scheme.using("read_tokens")):
        return scheme
    tokeniser: Any = open_vocabulary(vocabulary)
    pieces = tuple(tokeniser.pieces(range(len(tokeniser))))
    return scheme.clone(stack=replace(scheme.stack, pieces=pieces))


def _usage(config: Config) -> Usage:
    task, data = describe(config), config.data
    reach = max(*data.window_lengths, data.max_length * _BEYOND_TRAINING * (data.concatenate or 1))
    extras = {TYPE: 2} if task.has("labelled_text") else {}
    extras |= dict.fromkeys((ROW, COLUMN), 1 + _GRID_SIDE) if task.has("patches") else {}
    return Usage(data.max_length, reach, extras)


def _main(file: Path) -> None:
    files, settings = pickle.loads(file.read_bytes())
    for source in files:
        load_again(source)
    file.write_bytes(pickle.dumps([plugin_code(*setting) for setting in settings]))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
