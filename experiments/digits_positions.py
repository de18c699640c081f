"""Does a Vision Transformer need to know that its patches form a grid?"""

import locant


def get_experiment() -> locant.Experiment:
    return locant.Experiment(
        base="digits_vit",
        grid={"model.positions": ["learned", "sinusoidal", "grid_relative(clip=3)"]},
        seeds=5,
        learning_rates=[2e-3, 4e-3, 8e-3],
    )
