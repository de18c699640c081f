"""Which stretch lets a pretrained rotary decoder read past its trained length, with no training?

It needs long documents as --config.data.test, and the imported models:
    locant import EleutherAI/pythia-70m --workdir runs/pythia
    locant import HuggingFaceTB/SmolLM2-135M --workdir runs/smol
"""

from itertools import product

import locant

# For each run: the options of its rotary scheme, and the length that it was trained at.
MODELS = {
    "pythia": ("layout=split, fraction=0.25", 2048),
    "smol": ("base=100000, layout=split", 8192),
}
STRETCHES = {
    "unstretched": "rotary({own})",
    "linear": "rotary({own}, factor={times})",
    "NTK": "rotary({own}, factor={times}, scaling=ntk)",
    "dynamic": "rotary({own}, factor={times}, scaling=dynamic, trained_length={length})",
    "YaRN": "rotary({own}, factor={times}, scaling=yarn, trained_length={length})",
    "ReRoPE": "rerope({own}, window={half})",
}


def get_experiment() -> locant.Experiment:
    return stretching(list(product(MODELS, (2, 4))))


def get_scaled_down() -> locant.Experiment:
    return stretching([("pythia", 2)])


def stretching(settings: list[tuple[str, int]]) -> locant.Experiment:
    """Each document's opening is scored as one window, and in windows of the trained length."""
    variants, comparisons = {}, []
    for model, times in settings:
        (own, length), setting = MODELS[model], f"{model} {times}x"
        for name, scheme in STRETCHES.items():
            positions = scheme.format(own=own, times=times, length=length, half=length // 2)
            variants[f"{setting} {name}"] = {
                "evaluate.run": f"runs/{model}",
                "evaluate.positions": positions,
                "data.max_length": length,
                "data.eval_lengths": str(times * length),
                "data.eval_tokens": times * length,
            }
        others = [name for name in STRETCHES if name != "YaRN"]
        comparisons += [(f"{setting} {name}", f"{setting} YaRN") for name in others]
    return locant.Experiment(
        base=None, variants=variants, comparisons=comparisons, metric="long_perplexity"
    )
