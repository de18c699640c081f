"""Which scheme copes with natural sentences longer than any in training?"""

import locant


def get_experiment() -> locant.Experiment:
    base = locant.load_config("multi30k_capped")
    base.train.optimizer = "muon"
    base.train.weight_decay = 0.1
    schemes = ["sinusoidal", "shaw", "rotary", "alibi"]
    return locant.Experiment(
        question="Trained on up to 15 words, how do the schemes compare overall and by length?",
        base=base,
        variants={scheme: {"model.positions": scheme} for scheme in schemes},
        seeds=5,
        learning_rates=[4e-3, 8e-3, 1.6e-2],
        baseline="sinusoidal",
    )
