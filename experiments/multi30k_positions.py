"""Does the position scheme matter on short natural sentences?"""

import locant


def get_experiment() -> locant.Experiment:
    schemes = ["none", "sinusoidal", "learned", "shaw"]
    return locant.Experiment(
        base="multi30k_tiny",
        variants={scheme: {"model.positions": scheme} for scheme in schemes},
        seeds=3,
    )
