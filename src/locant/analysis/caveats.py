"""What a reader must know before trusting a study's numbers."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from statistics import mean

from locant.analysis import published
from locant.analysis.study import Arm, Run, Study
from locant.analysis.wording import counted, few_sentences, listed, seed_caveats, token_budget
from locant.config.wording import search_in_words
from locant.data.concatenation import CONCATENATED

# Dev BLEU is still rising if it ends this far above its best of the first 80% of training.
_RISE, _EARLY = 0.2, 0.8
# Seeds pack their batches differently, so equal budgets differ a little in real tokens.
_SAME_BUDGET = 1.02
_HEADROOM = 0.5
_MUCH_OVERLAP = 0.01

_SHOULD_AGREE: dict[str, Callable[[Run], Hashable]] = {
    "vocabulary": lambda run: run.manifest["vocabulary_sha256"],
    "training data": lambda run: run.manifest["data"]["train"]["sha256"],
    "longest training source": lambda run: run.training_words,
    "starting weights": lambda run: run.manifest.get("started_from", {}).get("crc32"),
    "dev set": lambda run: run.results["dev"]["sha256"],
    "search": lambda run: search_in_words(run.config.model, run.config.decode),
    "precision": lambda run: frozenset(
        start.get("dtype", run.config.model.dtype) for start in run.manifest["produced_by"]
    ),
}


def caveats(study: Study) -> list[str]:
    checks = [published.caveats, _missing_runs, _unmade_comparisons, _tuning]
    if study.runs:
        checks += [
            _changed_files,
            _data,
            _earlier_training,
            _unequal_arms,
            _no_headroom,
            _unsettled,
        ]
        checks += [_untrained_rows, _outputs]
    return [caveat for check in checks for caveat in check(study)]


def _missing_runs(study: Study) -> Iterator[str]:
    incomplete = [f"{arm.label} ({arm.seeds})" for arm in study.arms.values() if arm.missing]
    if incomplete:
        yield (
            f"Runs are left out of {listed(incomplete)}. Means and intervals cover the rest, "
            "which flatters a variant whose worst runs are among those."
        )
    yield from seed_caveats(study.samples)


def _unmade_comparisons(study: Study) -> Iterator[str]:
    for (system, against), why in study.unmade(study.pairs).items():
        yield f"{system} is not compared with {against}: {why}."
    if study.runs and (apart := _labels(study.scored) - _labels(study.beside_lead(study.split))):
        yield (
            f"The scores of {listed(sorted(apart))} are on another test set or signature than "
            f"those of {study.lead.label}. Do not read them side by side."
        )


def _tuning(study: Study) -> Iterator[str]:
    if at_edge := study.manifest.get("tuning", {}).get("at_edge"):
        yield (
            f"For {listed(at_edge)} the best learning rate is at the edge of the grid, "
            "so a better one may lie outside it."
        )


def _changed_files(study: Study) -> Iterator[str]:
    for arm in study.scored:
        for run, rescored in zip(arm.runs, study.samples[arm.label].scores, strict=True):
            if abs((recorded := run.score(study.split, study.metric)) - rescored) > 1e-6:
                yield (
                    f"The saved translations of {arm.label}, seed {run.config.seed}, score "
                    f"{rescored:.2f}, but its results.json says {recorded:.2f}: a file has "
                    "changed. The tables use the translations."
                )


def _data(study: Study) -> Iterator[str]:
    if any(run.results[study.split]["synthetic"] for run in study.runs):
        yield "The data is synthetic: these scores say nothing about natural language."
    if study.split == "dev":
        yield "With no test set the scores are on dev, so any choice made on it inflates them."
    elif any(run.results["dev"]["sha256"] == run.results["test"]["sha256"] for run in study.runs):
        yield "The dev set is the test set, so any choice made on dev inflates these scores."
    splits = (run.manifest["data"][study.split] for run in study.runs)
    shares = [split.get("overlap", {}).get("sources", 0) / split["pairs"] for split in splits]
    if max(shares) >= _MUCH_OVERLAP:
        yield f"{max(shares):.0%} of the {study.split} sources are also in the training data."
    yield from few_sentences(min(run.results[study.split]["sentences"] for run in study.runs))


def _earlier_training(study: Study) -> Iterator[str]:
    if further := [arm.label for arm in study.scored if arm.runs[0].config.train.start_from]:
        yield (
            f"Training went on from earlier weights for {_some(further, study)}. The budget, the "
            "training lengths and the overlap with training cover only this stage: those weights "
            "may have seen longer sentences, or the test set."
        )


def _unequal_arms(study: Study) -> Iterator[str]:
    tokens = [run.results["target_tokens"] for run in study.runs]
    if max(tokens) > _SAME_BUDGET * min(tokens):
        yield f"The runs differ in their token budget: {token_budget(tokens)}."
    for what, value_of in _SHOULD_AGREE.items():
        if len(set(map(value_of, study.runs))) > 1:
            yield f"The runs differ in their {what}, which may explain a difference in score."
    versions = {item for run in study.runs for item in run.manifest["user_schemes"].items()}
    for name, count in sorted(Counter(name for name, _ in versions).items()):
        if count > 1:
            yield f"The code of the scheme {name} was edited between runs."


def _no_headroom(study: Study) -> Iterator[str]:
    means = {label: sample.scores.mean() for label, sample in study.samples.items()}
    if stuck := [label for label, score in means.items() if min(score, 100 - score) < _HEADROOM]:
        yield (
            f"For {_some(stuck, study)}, {study.measure} is at its floor or its ceiling, where it "
            "cannot tell systems apart."
        )


def _unsettled(study: Study) -> Iterator[str]:
    rises = {arm.label: [_late_rise(run) for run in arm.runs] for arm in study.scored}
    known = {label: [r for r in values if r is not None] for label, values in rises.items()}
    if rising := [label for label, values in known.items() if values and mean(values) > _RISE]:
        yield (
            f"Dev BLEU was still rising at the end for {_some(rising, study)}, so this study "
            "may rank only the speed of learning."
        )
    if unknown := [label for label, values in known.items() if not values]:
        yield (
            f"There are too few validations to tell if dev BLEU had levelled off for "
            f"{_some(unknown, study)}."
        )


def _late_rise(run: Run) -> float | None:
    curve = [row for row in run.log if "dev_bleu" in row]
    early = [row["dev_bleu"] for row in curve if row["step"] <= _EARLY * run.results["steps"]]
    return curve[-1]["dev_bleu"] - max(early) if early else None


def _untrained_rows(study: Study) -> Iterator[str]:
    def has_table(run: Run) -> bool:
        model = run.config.model
        stacks = (model.encoder_positions, model.decoder_positions)
        return any(re.search(r"\blearned\b", text or model.positions) for text in stacks)

    if arms := [arm for arm in study.scored if has_table(arm.runs[0])]:
        yield (
            f"The position table of {listed(arm.label for arm in arms)} keeps its random initial "
            "vectors past the longest training sentence, which had at most "
            f"{max(arm.runs[0].folder.training_tokens() for arm in arms)} tokens. Longer sentences "
            "use those vectors as they are: no position is clamped or interpolated."
        )


def _outputs(study: Study) -> Iterator[str]:
    flags = {
        "cut": "cut at the length limit",
        "shortened": "made from only the start of a source that was too long",
        "empty": "empty",
    }
    for split in (study.split, CONCATENATED):
        scores = [run.results[split] for run in study.runs if split in run.results]
        total = counted(sum(each["sentences"] for each in scores), f"{split} translation")
        for flag, wording in flags.items():
            if count := sum(each[flag] for each in scores):
                yield f"Of {total} in all, {count:,} {'was' if count == 1 else 'were'} {wording}."


def _labels(arms: list[Arm]) -> set[str]:
    return {arm.label for arm in arms}


def _some(labels: list[str], study: Study) -> str:
    return "every variant" if len(labels) == len(study.arms) > 1 else listed(labels)
