"""Each property, as a function that raises `Broken` with the first place where it fails."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from locant.checks.conformance.probe import Probe, Stages
from locant.checks.conformance.sentences import Inputs, Sentence, lay_out
from locant.positions.base import TOKEN

LONGEST, ROW = 40, 44
TOLERANCE = 1e-4


class Broken(Exception):
    """The property does not hold."""


def causality(probe: Probe) -> None:
    """Neither later tokens nor their number may change a token's result."""
    whole = probe.sentence(LONGEST)
    kept = len(whole.embedded) // 2
    changes = {
        "later tokens change": whole.cut(kept, probe.sentence(LONGEST, seed=1)),
        "the sentence ends sooner": whole.cut(kept),
    }
    for mode, run in _modes(probe).items():
        expected = _part(run(_batch([whole])), np.s_[0, :kept])
        for change, changed in changes.items():
            found = _part(run(_batch([changed])), np.s_[0, :kept])
            _require_equal(found, expected, f"when {change}, {mode}")


def padding(probe: Probe) -> None:
    """Neither what the padding holds nor how much there is may change a sentence's result."""
    sentence = probe.sentence(13)
    length, inputs = len(sentence.embedded), _batch([sentence])
    scribbled = jax.tree.map(np.copy, inputs)
    empty = inputs.positions.segment == 0
    scribbled.embedded[empty], scribbled.positions.index[empty] = 0.7, 3
    scribbled.positions.extras[TOKEN][empty] = 5
    real = np.s_[0, :length]
    for mode, run in _modes(probe).items():
        found, expected = _part(run(scribbled), real), _part(run(inputs), real)
        _require_equal(found, expected, f"when the padding holds other values, {mode}")
    tight = probe.evaluate(lay_out([[sentence]], length))
    expected = _part(probe.evaluate(inputs), real)
    _require_equal(_part(tight, real), expected, "when the padding and empty rows are removed")


def packing(probe: Probe) -> None:
    """A sentence that shares a row must get the result that it gets alone."""
    sentences = [probe.sentence(length, seed=length) for length in (5, 22, 14)]
    packed, start = probe.evaluate(_batch(sentences)), 0
    for number, sentence in enumerate(sentences, start=1):
        length = len(sentence.embedded)
        found = _part(packed, np.s_[0, start : start + length])
        expected = _part(probe.evaluate(_batch([sentence])), np.s_[0, :length])
        _require_equal(found, expected, f"when it is sentence {number} of a packed row")
        start += length

    # In training a sentence's random draws may depend on its place, so the layout must stay.
    first, middle, last = sentences
    others = [probe.sentence(len(s.embedded), seed=1) for s in (first, last)]
    place = np.s_[0, len(first.embedded) : len(first.embedded) + len(middle.embedded)]
    found, expected = (
        _part(probe.train(_batch([before, middle, after])).stages, place)
        for before, after in (others, (first, last))
    )
    _require_equal(found, expected, "when its neighbours in a packed row change, in training")


def cached_decoding(probe: Probe) -> None:
    """One token at a time, with the key-value cache, must equal the full pass."""
    _require_steps_equal_full_pass(probe, swapping=False, when="when it is decoded with the cache")


def beam_search(probe: Probe) -> None:
    """What a scheme keeps in the cache must follow its hypothesis from one beam to another."""
    _require_steps_equal_full_pass(probe, swapping=True, when="when two beams change places")


def _require_steps_equal_full_pass(probe: Probe, swapping: bool, when: str) -> None:
    sentences = [probe.sentence(LONGEST, seed) for seed in (0, 1)]
    inputs, real = lay_out([[s] for s in sentences], ROW), np.s_[0, : len(sentences[0].embedded)]
    found, expected = probe.step_by_step(inputs, swapping), probe.evaluate(inputs)
    _require_equal(_part(found, real), _part(expected, real), when)


def blocks(probe: Probe) -> None:
    """A few queries at a time, each against a run of the keys, must equal the full pass."""
    sentences = [probe.sentence(length, seed) for seed, length in enumerate((27, 14))]
    inputs, real = _batch(sentences), np.s_[0, : sum(len(s.embedded) for s in sentences)]
    found, expected = probe.in_blocks(inputs, block=3), probe.evaluate(inputs)["output"]
    require_close(found[real], expected[real], TOLERANCE, "output", "when queries go in blocks")


def gradients(probe: Probe) -> None:
    """They must be finite, also beside an empty row, and reach each of the scheme's arrays."""
    inputs = _batch([probe.sentence(LONGEST), probe.sentence(3, seed=1)])
    later = probe.train(inputs).gradients
    first = probe.train(inputs, from_start=True).gradients
    for name, gradient in later.items():
        if not (np.isfinite(gradient).all() and np.isfinite(first[name]).all()):
            raise Broken(f"weight {name}: its gradient is not finite")
        if not gradient.any():
            raise Broken(f"weight {name}: no gradient reaches it")


def shift_invariance(probe: Probe) -> None:
    """Adding one number to every index must change nothing but the rotated queries and keys."""
    longest = probe.within_limit(60)
    length = longest // 3
    inputs, shift = _batch([probe.sentence(length)]), longest - length
    positions = inputs.positions
    moved = positions.replace(index=positions.index + shift * positions.segment)
    found, expected = (
        _part(probe.evaluate(inputs._replace(positions=p)), np.s_[0, :length])
        for p in (moved, positions)
    )
    compared = OrderedDict((stage, x) for stage, x in found.items() if "rotate" not in stage)
    _require_equal(compared, expected, f"when every index grows by {shift}")


def _batch(row: list[Sentence]) -> Inputs:
    """Always one shape, so that the checks share their compiled programs."""
    return lay_out([row, []], ROW)


def _modes(probe: Probe) -> dict[str, Callable[[Inputs], Stages]]:
    """A scheme may draw at random in training, which needs checking too."""
    return {"in evaluation": probe.evaluate, "in training": lambda x: probe.train(x).stages}


def _part(stages: Stages, where: Any) -> Stages:
    return jax.tree.map(lambda x: x[where], stages)


def _require_equal(found: Stages, expected: Stages, when: str) -> None:
    for stage, x in found.items():
        require_close(x, expected[stage], TOLERANCE, stage, when)


def require_close(found: Any, expected: Any, tolerance: float, stage: str, when: str) -> None:
    """Both have a row for each position. The tolerance is absolute and relative at once."""
    with np.errstate(invalid="ignore"):
        error = np.abs(found - expected)
    wrong = ~(error <= tolerance * (1 + np.abs(expected))).all(axis=1)
    if wrong.any():
        position = wrong.argmax()
        worst = error[position].max()
        fault = f"changes by {worst:.2g}" if np.isfinite(worst) else "is not finite"
        raise Broken(f"{stage}, position {position}: the result {fault} {when}")
