"""Which scheme copes with sentences longer than any in training? On synthetic data."""

import locant


def get_experiment() -> locant.Experiment:
    schemes = ["sinusoidal", "learned", "shaw"]
    return locant.Experiment(
        base="toy",
        variants={scheme: {"model.positions": scheme} for scheme in schemes},
        seeds=3,
    )
