"""What a run records of its position schemes, for readers that cannot run them."""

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
from locant.errors import InputError, LocantError
from locant.models.encoder_only import TYPE
from locant.positions import plugins
from locant.positions.combined import Combined
from locant.positions.fingerprint import Usage, fingerprint
from locant.positions.registry import SCHEMES, USER_SOURCE_HASHES, USER_SOURCES
from locant.positions.schemes.grid import COLUMN, ROW
from locant.system.terminal import note_once
from locant.tasks.build import abstract_weights
from locant.tasks.model_checks import WEIGHTS_AT, stack_schemes, user_schemes
from locant.tasks.registry import describe

Setting = tuple[Config, bytes | None]  # with the vocabulary's file
# Held-out sentences and outputs may be so many times as long as a training row.
_BEYOND_TRAINING = 4
_GRID_SIDE = 16


def identify(settings: Sequence[Setting]) -> list[dict[str, Any]]:
    """For each setting, the `user_schemes` and `fingerprints` of run.json."""
    return [_identity(*setting) for setting in settings]


def identify_on_cpu(settings: Sequence[Setting]) -> list[dict[str, Any]]:
    """As `identify`, but in a process of its own where this one would open an accelerator.

    A scheme from a script or a notebook exists only here, and so will be trained here too.
    """
    on_cpu = jax.config.values["jax_platforms"] == "cpu"
    if on_cpu or not all(map(USER_SOURCES.get, USER_SOURCE_HASHES)):
        return identify(settings)
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": path}
    with TemporaryDirectory() as folder:
        file = Path(folder, "settings")
        file.write_bytes(pickle.dumps((plugins.sources(), settings)))
        command = [sys.executable, "-P", "-m", __name__, str(file)]
        ended = subprocess.run(command, env=environment, capture_output=True, text=True)
        if ended.returncode:
            cause = ended.stderr.strip().rpartition("\n")[2]
            raise LocantError(f"another process could not run the plug-ins: {cause}")
        return pickle.loads(file.read_bytes())


def position_tables(config: Config, vocab_size: int, summary: dict[str, Any]) -> list[str]:
    """The terms with a length limit and a weight that has a row for each position up to it."""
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


def _identity(config: Config, vocabulary: bytes | None) -> dict[str, Any]:
    try:
        hashes = user_schemes(config.model)
        schemes = stack_schemes(config) if hashes else {}
    except InputError:  # another run's string, which the plug-ins at hand no longer fit
        return {"user_schemes": dict(USER_SOURCE_HASHES), "fingerprints": {}}
    schemes = {role: _with_pieces(scheme, vocabulary) for role, scheme in schemes.items()}
    fingerprints = {}
    for name in hashes:
        try:
            fingerprints[name] = {
                role: fingerprint(scheme, name, _usage(config))
                for role, scheme in schemes.items()
                if any(type(term) is SCHEMES[name] for term in scheme.bind({}).terms)
            }
        except Exception as error:  # a hook may assume more of its input than the manual promises
            cause = f"{type(error).__name__}: {error}".partition("\n")[0]
            note_once(
                f"warning: the scheme {name!r} failed on made-up input ({cause}), so only an edit "
                "to its class will be noticed."
            )
    return {"user_schemes": hashes, "fingerprints": fingerprints}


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


def _answer(file: Path) -> None:
    sources, settings = pickle.loads(file.read_bytes())
    for source in sources:
        plugins.load(source)
    file.write_bytes(pickle.dumps(identify(settings)))


if __name__ == "__main__":
    _answer(Path(sys.argv[1]))
