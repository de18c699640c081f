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
    start = warmup
    if train.schedule == "warmup_stable_decay":
        start = max(warmup, train.steps - round(train.decay_share * train.steps))
    # Reaches 0 just after the last step, which would otherwise be wasted.
    decayed = max(0, step - start) / (train.steps + 1 - start)
    left = (1 + math.cos(math.pi * decayed)) / 2 if train.schedule == "cosine" else 1 - decayed
    return train.learning_rate * left
