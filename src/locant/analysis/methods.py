"""The methods paragraph, from what the runs recorded."""

from collections.abc import Callable, Iterable
from typing import Any

from locant.analysis import published
from locant.analysis.study import Run, Study
from locant.analysis.wording import listed, span, token_budget
from locant.config.wording import search_in_words

_WEIGHTS = {"best": "best checkpoint on dev", "latest": "last checkpoint"}
_PAPER_BLEU = {
    "compound_split_bleu": [
        "Compound-split BLEU is on Moses-tokenised text with its inner hyphens split off.",
        "It is not comparable with sacreBLEU.",
    ],
    "tokenised_bleu": ["Tokenised BLEU splits at spaces only, and is no sacreBLEU figure."],
}


def budget(study: Study) -> str:
    """Stands beside every finding."""
    seeds = span(len(arm.runs) for arm in study.scored)
    tokens = token_budget([run.results["target_tokens"] for run in study.runs])
    sentences = span(run.results[study.split]["sentences"] for run in study.runs)
    further = " after earlier training" * any(run.config.train.start_from for run in study.runs)
    return (
        f"{'Scaled down. ' * study.manifest['scaled_down']}"
        f"Budget: {tokens} a run{further}, {seeds} seed{'s' * (seeds != '1')} a variant, "
        f"{sentences} {study.split} sentences."
    )


def methods(study: Study) -> str:
    def each(value_of: Callable[[Run], object]) -> str:
        return _either(map(value_of, study.runs))

    tokens = token_budget([run.results["target_tokens"] for run in study.runs])
    origins = [origin for run in study.runs for origin in run.manifest["produced_by"]]
    seeds = sorted({run.config.seed for run in study.runs})
    sentences = [
        f"Models were trained on {each(lambda run: _corpus(run, 'train'))}, "
        f"{each(_languages)}, "
        "with a joint vocabulary "
        f"(SHA-256 {each(lambda run: run.manifest['vocabulary_sha256'][:12])}).",
        f"They had {span(run.results['parameters'] for run in study.runs)} parameters, and took "
        f"{span(run.results['steps'] for run in study.runs)} steps ({tokens}) with "
        f"seed{'s' * (len(seeds) > 1)} {listed(map(str, seeds))}.",
        *_starts(study),
        _tuning(study),
        *published.caveats(study),
        f"Dev was {each(lambda run: _corpus(run, 'dev'))}"
        + (
            f", and test {each(lambda run: _corpus(run, 'test'))}."
            if study.split == "test"
            else "."
        ),
        f"Translations came from the {each(_weights)}. The search was {each(_search)}.",
        f"BLEU and chrF are sacreBLEU's ({each(lambda run: run.results['dev']['signature'])} and "
        f"{each(lambda run: run.results['dev']['chrf_signature'])}).",
        *_PAPER_BLEU.get(study.metric.name, []),
        _statistics(study),
        f"The software was locant {_either(map(_version, origins))} with JAX "
        f"{_either(origin['packages']['jax'] for origin in origins)}, on "
        f"{_either(map(_devices, origins))}.",
    ]
    return " ".join(sentences)


def _statistics(study: Study) -> str:
    if not study.declared:
        return "No declared comparison was made."
    if all(len(arm.runs) == 1 for arm in study.scored):
        method = (
            f"A difference is between two checkpoints' {study.measure}. Its interval and two-sided "
            "p-value come from a t distribution and a paired jackknife over sentences, which are "
            "taken to be independent. The noise of seeds is not covered."
        )
    else:
        method = (
            f"A difference is between the means over seeds of {study.measure}. Its variance is "
            "that between seeds plus a paired jackknife over sentences, and its interval and "
            "two-sided p-value come from a t distribution with cautious Welch-Satterthwaite "
            "degrees of freedom. This takes seeds to be independent and about normal, and "
            "sentences to be independent."
        )
    return (
        f"{method} Holm's method holds the declared comparisons ({len(study.pairs)}) to 5% jointly."
    )


def _either(values: Iterable[object]) -> str:
    return " or ".join(dict.fromkeys(map(str, values)))


def _corpus(run: Run, split: str) -> str:
    name = getattr(run.config.data, split) or "held out from training"
    summary = run.manifest["data"][split]
    return f"{name} ({summary['pairs']:,} pairs, SHA-256 {summary['sha256'][:12]})"


def _languages(run: Run) -> str:
    return f"{run.config.data.source_lang} to {run.config.data.target_lang}"


def _starts(study: Study) -> list[str]:
    def start(run: Run) -> str:
        if not (record := run.manifest.get("started_from")):
            return "random weights"
        name = record.get("imported") or run.config.train.start_from
        return f"the weights of {name} (CRC-32 {record['crc32']})"

    further = any(run.config.train.start_from for run in study.runs)
    return [f"They started from {_either(map(start, study.runs))}."] * further


def _tuning(study: Study) -> str:
    if "tuning" not in study.manifest:
        return "The sweep did not tune the learning rate for each variant."
    rates = listed(f"{rate:g}" for rate in study.manifest["tuning"]["learning_rates"])
    return f"Each variant's learning rate was chosen on dev from {rates}, with another seed."


def _weights(run: Run) -> str:
    weights = run.results["weights"]
    return _WEIGHTS.get(weights["kind"], f"mean of the last {len(weights['steps'])} checkpoints")


def _search(run: Run) -> str:
    return search_in_words(run.config.model, run.config.decode)


def _devices(origin: dict[str, Any]) -> str:
    return f"{len(origin['devices'])} x {origin['devices'][0]}"


def _version(origin: dict[str, Any]) -> str:
    return origin["packages"]["locant"] + (f" ({origin['commit']})" if origin["commit"] else "")
