"""The scores of a model that gives one label or one number, for text or an image."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from locant.config.schema import Config
from locant.data.corpus import Pair
from locant.errors import DivergedError
from locant.models.base import Params
from locant.tasks.base import HeldOut, Validation
from locant.tasks.metrics import metrics_for, task_scores
from locant.tasks.objective import label_losses

Outputs = Float[np.ndarray, "examples outputs"]


def answers_of(outputs: Outputs, labels: Sequence[str]) -> list[str]:
    """Each example's likeliest label, or with no `labels` its number."""
    if not np.isfinite(outputs).all():
        raise DivergedError("the model's outputs are not finite")
    if labels:
        return [labels[best] for best in outputs.argmax(axis=1)]
    return list(map(repr, outputs[:, 0].tolist()))


class LabelledSet(HeldOut):
    """Held-out examples with a label each, or with no `labels` a number."""

    def __init__(
        self,
        config: Config,
        name: str,
        labels: Sequence[str],
        pairs: Sequence[Pair],
        targets: np.ndarray,
        outputs: Callable[[Params], Outputs],
        shortened: int = 0,
    ) -> None:
        self.counts = {"shortened": shortened} if shortened else {}  # of truncated examples
        self.config, self.labels, self.targets, self.outputs = config, labels, targets, outputs
        self.name, self.pairs, self.references = name, pairs, [pair.target for pair in pairs]

    def validate(self, params: Params) -> Validation:
        (scores, answers), main = self.evaluate(params), metrics_for(self.config)[0].name
        metrics = {"dev_loss": scores["loss"], f"dev_{main}": scores[main]}
        return Validation(metrics, [scores[main], -scores["loss"]], answers)

    def evaluate(self, params: Params) -> tuple[dict[str, Any], list[str]]:
        logits = self.outputs(params)
        answers = answers_of(logits, self.labels)
        return self._scores(logits, answers), answers

    def rescore(self, params: Params, outputs: list[str]) -> dict[str, Any]:
        return self._scores(self.outputs(params), outputs)

    def _scores(self, logits: Outputs, answers: list[str]) -> dict[str, Any]:
        loss = float(label_losses(jnp.asarray(logits), self.targets).mean())
        return task_scores(self.config, answers, self.references) | {"loss": loss} | self.counts
