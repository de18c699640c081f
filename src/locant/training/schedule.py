"""The learning rate. It is worked out on the host, so a new rate or schedule compiles nothing."""

import math

from locant.config.schema import TrainConfig


def learning_rate(train: TrainConfig, step: int) -> float:
    """The rate at a step, from 1: a linear rise to `train.learning_rate`, then the decay.

    With a peak of (d_model * warmup)^-0.5, inverse_sqrt is equation 3 of Vaswani et al. 2017.
    """
    warmup = max(train.warmup_steps, 1)
    if step <= warmup:
        return train.learning_rate * step / warmup
    if train.schedule == "inverse_sqrt":
        return train.learning_rate * math.sqrt(warmup / step)
    # Reaches 0 just after the last step, which would otherwise be wasted.
    decayed = (step - warmup) / (train.steps + 1 - warmup)
    left = 1 - decayed if train.schedule == "linear" else (1 + math.cos(math.pi * decayed)) / 2
    return train.learning_rate * left
