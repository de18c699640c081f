"""How likely a model finds translations that it is given."""

from collections import defaultdict
from collections.abc import Sequence

import jax
import numpy as np

from locant.data.lengths import power_of_two
from locant.data.packing import Sentences, unpacked_batch
from locant.data.trees.tree import Extras
from locant.decoding.translator import Translator
from locant.models.base import Params
from locant.tasks.translation.objectives import objective_for

_BATCH_SLOTS, _SHORTEST_ROW = 1024, 32
_log_probs = jax.jit(
    lambda objective, *inputs: objective.token_log_probs(*inputs), static_argnums=0
)


def forced_log_probabilities(
    translator: Translator,
    params: Params,
    sources: Sequence[list[int]],
    extras: Sequence[Extras],
    targets: Sequence[list[int]],
) -> list[float]:
    """log P(target | source) in nats, EOS included."""
    by_length, found = defaultdict(list), np.zeros(len(sources))
    for i, pair in enumerate(zip(sources, targets, strict=True)):
        by_length[max(_SHORTEST_ROW, power_of_two(max(map(len, pair))))].append(i)
    for length, members in by_length.items():
        rows = max(1, _BATCH_SLOTS // length)
        for group in (members[first : first + rows] for first in range(0, len(members), rows)):
            source = Sentences.of([sources[i] for i in group], [extras[i] for i in group])
            batch = unpacked_batch(source, Sentences.of([targets[i] for i in group]), rows, length)
            log_probs = _log_probs(objective_for(translator.model), params, batch)
            found[group] = np.sum(log_probs, axis=1)[: len(group)]
    return found.tolist()
