"""Do positions in the source's dependency tree add to positions in its word order?"""

import locant


def get_experiment() -> locant.Experiment:
    base = locant.load_config("atis")
    base.train.optimizer = "muon"
    base.train.weight_decay = 0.1
    schemes = ["sinusoidal", "sinusoidal+tree_absolute", "shaw", "shaw+tree_relative"]
    # The decoder has no tree, so it keeps its sinusoids.
    trees_alone = {"model.encoder_positions": "tree_absolute+tree_relative"}
    return locant.Experiment(
        question="Do gold dependency trees help to translate flight queries into Turkish?",
        base=base,
        variants={scheme: {"model.positions": scheme} for scheme in schemes}
        | {"encoder trees alone": trees_alone},
        seeds=5,
        learning_rates=[4e-3, 8e-3, 1.6e-2],
        baseline="sinusoidal",
        comparisons=[
            ("sinusoidal+tree_absolute", "sinusoidal"),
            ("shaw+tree_relative", "shaw"),
            ("encoder trees alone", "sinusoidal"),
        ],
    )
