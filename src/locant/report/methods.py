"""The methods paragraph, from what the runs recorded."""

from collections.abc import Iterable, Iterator
from typing import Any

from locant.nouns import count_of
from locant.plugins.registry import PLUGINS
from locant.report import published
from locant.report.extracts import extracts_of
from locant.report.run import Run
from locant.report.study import Study
from locant.report.wording import listed, plural, span
from locant.statistics.difference import LEVEL
from locant.statistics.looks import shares

_WEIGHTS = {"best": "best checkpoint on dev", "latest": "last checkpoint"}
_PAPER_BLEU = {
    "compound_split_bleu": [
        "Compound-split BLEU is on Moses-tokenised text with its inner hyphens split off.",
        "It is not comparable with sacreBLEU.",
    ],
    "tokenised_bleu": ["Tokenised BLEU splits at spaces only, and is no sacreBLEU figure."],
}
_EXTRACTS = (
    "The extracts are the input's first sentence, and the passage that tf-idf ranks first. "
    "Each is taken whole, from the whole input."
)


def budget(study: Study) -> str:
    """The sentence on the budget that stands beside every finding."""
    seeds = span(len(arm.runs) for arm in study.scored)
    tokens = study.token_budget(study.runs)
    sentences = span(run.results[study.split]["sentences"] for run in study.runs)
    further = " after earlier training" * any(run.config.train.start_from for run in study.runs)
    return (
        f"{'Scaled down. ' * study.manifest['scaled_down']}"
        f"Budget: {tokens} a run{further}, {count_of(seeds, 'seeds')} a variant, "
        f"{count_of(sentences, f'{study.split} {study.task.examples}')}."
    )


def afterwards(study: Study) -> list[str]:
    """The sentence on what was chosen for the report, and not planned with the sweep."""
    clauses = list(study.selection.afterwards)
    if study.choices.all_lengths and study.is_about_length:
        clauses.append("all lengths were tested, and not the unseen ones")
    return [f"After the fact, {'; '.join(clauses)}."] if clauses else []


def methods(study: Study) -> str:
    origins = [origin for run in study.runs for origin in run.manifest["produced_by"]]
    devices = _either(_devices(origin) for origin in origins if origin["devices"])
    first, *others = (f"{split} was {_corpora(study.runs, split)}" for split in study.splits)
    sentences = [
        *_provenance(study),
        *published.caveats(study),
        f"{first[0].upper()}{', and '.join([first[1:], *others])}.",
        *_scoring(study),
        *_statistics(study),
        *afterwards(study),
        *_renamed(study),
        f"The software was locant {_either(map(_version, origins))} with JAX "
        f"{_either(origin['packages']['jax'] for origin in origins)}"
        f"{f', on {devices}' * bool(devices)}.",
    ]
    return " ".join(sentences)


def _provenance(study: Study) -> Iterator[str]:
    """Where the weights came from."""
    if runs := [run for run in study.runs if not run.imported]:
        seeds = sorted({run.config.seed for run in runs})
        steps = count_of(span(run.results["steps"] for run in runs), "steps")
        yield _training(study, runs)
        yield (
            f"They had {span(run.results['parameters'] for run in runs)} parameters, and took "
            f"{steps} ({study.token_budget(runs)}) with seed{'s' * (len(seeds) > 1)} "
            f"{listed(map(str, seeds))}."
        )
        yield from _starts(study)
        yield _tuning(study)
    for arm in (arm for arm in study.scored if arm.runs[0].imported):
        yield f"The variant {arm.label} is {arm.runs[0].imported}, imported and only scored."


def _training(study: Study, runs: list[Run]) -> str:
    corpus = _corpora(runs, "train")
    hashes = (run.manifest["vocabulary_sha256"] for run in runs)
    vocabulary = _either(sha256[:12] for sha256 in hashes if sha256)
    if study.task.translates:
        return (
            f"Models were trained on {corpus}, {_either(map(_languages, runs))}, "
            f"with a joint vocabulary (SHA-256 {vocabulary})."
        )
    with_vocabulary = f", with the vocabulary of SHA-256 {vocabulary}" * bool(vocabulary)
    return f"Models were trained for {study.task.purpose} on {corpus}{with_vocabulary}."


def _scoring(study: Study) -> list[str]:
    def signature(key: str) -> str:
        return _either(run.scoring[key] for run in study.runs)

    task, weights = study.task, _either(map(_weights, study.runs))
    sentences = [f"{plural(task.output).capitalize()} came from the {weights}."]
    sentences += [f"The search was {_either(run.search for run in study.runs)}."] * task.searches
    if own := PLUGINS.get(("metric", study.metric.name)):
        sentences.append(
            f"{study.metric.name} is our own function (SHA-256 {own.code().sha256!s:.12})."
        )
    if task.translates:
        sacrebleu = f"{signature('signature')} and {signature('chrf_signature')}"
        paper = _PAPER_BLEU.get(study.metric.name, [])
        return [*sentences, f"BLEU and chrF are sacreBLEU's ({sacrebleu}).", *paper]
    length = _either(run.config.data.max_length for run in study.runs)
    sentences += [f"{task.scoring.format(length=length)} ({signature('signature')})."]
    return sentences + [_EXTRACTS] * bool(extracts_of(study))


def _statistics(study: Study) -> list[str]:
    if not study.declared:
        return ["No declared comparison was made."]
    by_document = any(study.split in arm.documents for arm in study.scored)
    units, measure = (
        "documents" if by_document else study.task.examples,
        study.measure + study.scope,
    )
    differences = [each.difference for each in study.declared]
    if not any(each.covers_seeds for each in differences):
        sentences = [
            f"A difference is between checkpoints' {measure}. Its interval and two-sided p-value "
            f"come from a t distribution and a paired jackknife over {units}, which are taken to "
            "be independent. The noise of seeds is not covered."
        ]
    else:
        sentences = [
            f"A difference is between the means over seeds of {measure}. Its variance is that "
            f"between seeds plus a paired jackknife over {units}, and its interval and two-sided "
            "p-value come from a t distribution with cautious Welch-Satterthwaite degrees of "
            f"freedom. This takes seeds to be about normal, and {units} to be independent."
        ]
    if any(each.blocks for each in differences):
        sentences.append(
            "Variants with the same seeds were also blocked by seed, with a pooled variance whose "
            "verdict had to be confirmed on the pair's own spread."
        )
    if any(each.solving.applies for each in differences):
        sentences.append(
            "Where runs either solved the task or failed, the numbers solved were compared by "
            "Santner and Snell's exact test."
        )
    sentences.append(
        f"Holm's method holds the declared comparisons ({study.family}) to 5% jointly."
    )
    if study.margin:
        sentences.append(
            f"Equivalence within ±{study.margin:g} was shown by two one-sided tests, with the same "
            "correction."
        )
    if len(study.looks) > 1:
        levels = listed(f"{LEVEL * share:.1%}" for share in shares(study.looks))
        sentences.append(
            f"Seeds were added to undecided comparisons, with looks at "
            f"{listed(map(str, study.looks))} seeds that spent {levels} of the 5%."
        )
    return sentences


def _renamed(study: Study) -> list[str]:
    names = [f"{old} as {new}" for old, new in study.choices.rename.items() if new in study.arms]
    return [f"The report shows {listed(names)}."] if names else []


def _either(values: Iterable[object]) -> str:
    return " or ".join(dict.fromkeys(map(str, values)))


def _corpora(runs: list[Run], split: str) -> str:
    return _either(_corpus(run, split) for run in runs)


def _corpus(run: Run, split: str) -> str:
    data, task, summary = run.config.data, run.task, run.manifest["data"][split]
    if task.translates:
        name, noun = getattr(data, split) or "held out from training", "pairs"
    else:
        name, noun = getattr(data, split) or f"taken from {data.train}", task.examples
    subtask = f"{task.subtask(run.config)}, " * bool(task.subtask(run.config))
    return f"{name} ({subtask}{count_of(summary['pairs'], noun)}, SHA-256 {summary['sha256'][:12]})"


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
    tuned = [arm.label for arm in study.scored if arm.label in study.manifest["tuning"]["chosen"]]
    whose = "Each variant's" if len(tuned) == len(study.scored) else "Only some variants'"
    return f"{whose} learning rate was chosen on dev from {rates}, with another seed."


def _weights(run: Run) -> str:
    weights = run.results["weights"]
    if run.imported:
        return "published weights"
    if weights["kind"] == "best" and (metric := run.config.decode.best_by):
        afterwards = "decode.best_by" in run.manifest.get("scored_from", {}).get("changed", {})
        return f"checkpoint with the best dev {metric}" + " among those kept" * afterwards
    if weights["kind"] == "best" and not run.task.translates:
        # Training chooses by its own measure, whichever metric the sweep compares.
        return f"checkpoint with the best dev {run.curve.title}"
    averaged = count_of(len(weights["steps"]), "checkpoints")
    return _WEIGHTS.get(weights["kind"], f"mean of the last {averaged}")


def _devices(origin: dict[str, Any]) -> str:
    return f"{len(origin['devices'])} x {origin['devices'][0]}"


def _version(origin: dict[str, Any]) -> str:
    return origin["packages"]["locant"] + (f" ({origin['commit']})" if origin["commit"] else "")
