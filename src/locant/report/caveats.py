"""What a reader must know before trusting a study's numbers."""

import math
from collections.abc import Callable, Hashable, Iterator
from statistics import mean

from locant.report import published, task_caveats
from locant.report.methods import afterwards
from locant.report.run import Run
from locant.report.study import Study
from locant.report.wording import few_documents, few_sentences, listed, plural, seed_caveats

# A dev curve is still improving if it ends well past its best of this first share of training.
_EARLY = 0.8
# Seeds pack their batches differently, so equal budgets differ a little in real tokens.
_SAME_BUDGET = 1.02
_HEADROOM = 0.5
_MUCH_OVERLAP = 0.01

_SHOULD_AGREE: dict[str, Callable[[Run], Hashable]] = {
    "vocabulary": lambda run: run.manifest["vocabulary_sha256"],
    "training data": lambda run: run.training_set["sha256"],
    "longest training source": lambda run: run.training_set.get("longest_source_words"),
    "training window": lambda run: run.task.depends_on_window and run.config.data.max_length,
    "starting weights": lambda run: run.manifest.get("started_from", {}).get("crc32"),
    "dev set": lambda run: run.results.get("dev", {}).get("sha256"),
    "search": lambda run: run.search,
    "precision": lambda run: frozenset(
        start.get("dtype", run.config.model.dtype) for start in run.manifest["produced_by"]
    ),
}


def caveats(study: Study) -> list[str]:
    checks = [published.caveats, afterwards, _missing_runs, _unmade_comparisons, _tuning, _looks]
    if study.runs:
        checks += [
            _changed_files,
            _data,
            _earlier_training,
            _unequal_arms,
            _stretched_schedules,
            _no_headroom,
            _scattered_seeds,
            _unsettled,
            *task_caveats.CHECKS,
        ]
    return list(dict.fromkeys(caveat for check in checks for caveat in check(study)))


def gravest(study: Study) -> list[str]:
    """The caveats that must go wherever the study's scores are quoted."""
    checks = _changed_files, _overlap, task_caveats.edited_schemes, task_caveats.unfilled_windows
    return list(dict.fromkeys(x for check in checks if study.runs for x in check(study)))


def _missing_runs(study: Study) -> Iterator[str]:
    incomplete = [f"{arm.label} ({arm.seeds})" for arm in study.arms.values() if arm.missing]
    if incomplete:
        yield (
            f"Runs are left out of {listed(incomplete)}. Means and intervals cover the rest, "
            "which flatters a variant whose worst runs are among those."
        )
    for each in study.outcomes:
        if each.status == "damaged":
            cause = each.damage or f"see {each.sweep.run(each.entry).path}."
            yield f"Seed {each.entry['seed']} of {each.label} is damaged: {cause}"
    yield from seed_caveats(study.samples)


def _unmade_comparisons(study: Study) -> Iterator[str]:
    for (system, against), why in study.unmade(study.pairs).items():
        yield f"{system} is not compared with {against}: {why}."
    comparable = study.beside_lead(study.split)
    split = "test" if study.task.translates else study.split
    what = f"{split} set{', window' * study.task.windows} or signature"
    for group in study.groups:
        if apart := sorted(arm.label for arm in group if arm not in comparable):
            yield (
                f"The scores of {listed(apart)} are on another {what} than "
                f"those of {study.lead_of(group).label}. Do not read them side by side."
            )


def _tuning(study: Study) -> Iterator[str]:
    if at_edge := study.manifest.get("tuning", {}).get("at_edge"):
        yield (
            f"For {listed(at_edge)} the best learning rate is at the edge of the grid, "
            "so a better one may lie outside it."
        )


def _looks(study: Study) -> Iterator[str]:
    most = max((len(arm.runs) + len(arm.missing) for arm in study.arms.values()), default=0)
    if study.looks and (study.manifest["until_decided"].get("replanned") or most > study.looks[-1]):
        yield (
            "The plan for adding seeds was changed or exceeded after a look, so false verdicts can "
            "be more frequent than 5%."
        )


def _stretched_schedules(study: Study) -> Iterator[str]:
    """More steps stretch a decay that has begun, which no fresh run of that length follows."""

    def stretched(run: Run) -> bool:
        starts = [start for start in run.manifest["produced_by"] if start.get("from_step")]
        decays = run.config.train.schedule != "inverse_sqrt"
        return decays and any("train.steps" in start.get("changed", {}) for start in starts)

    seeds = {a.label: [str(r.config.seed) for r in a.runs if stretched(r)] for a in study.scored}
    if which := [f"{v} (seed{'s' * (len(s) > 1)} {listed(s)})" for v, s in seeds.items() if s]:
        mixed = not all(map(stretched, study.runs))
        yield (
            f"train.steps changed during training for {listed(which)}, so the learning rate jumped "
            "and followed another schedule than a fresh run's."
            + " The tables mix runs with different schedules."
            * mixed
        )


def _changed_files(study: Study) -> Iterator[str]:
    outputs = plural(study.task.output)
    for arm in study.scored:
        sample = study.samples[arm.label]
        for run, rescored in zip(arm.runs, sample.scores, strict=True):
            recorded = run.score(study.split)
            if not math.isclose(recorded, rescored, rel_tol=1e-9, abs_tol=1e-6):
                yield (
                    f"The saved {outputs} of {arm.label}, seed {run.config.seed}, score "
                    f"{rescored:.2f}, but its results.json says {recorded:.2f}: a file has "
                    f"changed. The tables use the {outputs}."
                )


def _data(study: Study) -> Iterator[str]:
    if any(run.results[study.split]["synthetic"] for run in study.runs):
        yield f"The data is synthetic: these scores say nothing about {study.task.real_data}."
    if study.split == "dev" and not study.task.translates and (choices := _chosen_on_dev(study)):
        yield (
            f"With no test set the scores are on dev, which also chose {listed(choices)}. "
            "That inflates them."
        )
    elif study.split == "dev":
        yield "With no test set the scores are on dev, so any choice made on it inflates them."
    elif any(_SHOULD_AGREE["dev set"](run) == run.results["test"]["sha256"] for run in study.runs):
        yield "The dev set is the test set, so any choice made on dev inflates these scores."
    yield from _overlap(study)
    fewest = min(run.results[study.split]["sentences"] for run in study.runs)
    yield from few_sentences(fewest, study.task.examples)
    if study.unseen is not None and not study.unseen.all():
        yield from few_sentences(int(study.unseen.sum()), "sentences of unseen length")
    if (documents := study.lead.documents.get(study.split)) is not None:
        yield from few_documents(
            len(set(documents if study.unseen is None else documents[study.unseen]))
        )


def _overlap(study: Study) -> Iterator[str]:
    data = [run.manifest["data"] for run in study.runs]
    splits = (each[study.split] for each in data)
    shares = [split.get("overlap", {}).get("sources", 0) / split["pairs"] for split in splits]
    if max(shares) >= _MUCH_OVERLAP:
        yield f"{max(shares):.0%} of the {study.split} sources are also in the training data."


def _chosen_on_dev(study: Study) -> list[str]:
    configs = [run.config for run in study.runs]
    choices = {
        "the checkpoint": any(config.decode.weights == "best" for config in configs),
        "when to stop": any(config.train.patience for config in configs),
        "the learning rate": "tuning" in study.manifest,
    }
    return [choice for choice, made in choices.items() if made]


def _earlier_training(study: Study) -> Iterator[str]:
    if imported := [arm.label for arm in study.scored if arm.runs[0].imported]:
        yield (
            f"The weights of {study.naming(imported)} were imported. The budget leaves out their "
            f"training, which may have included the {study.split} set."
        )
    if further := [arm.label for arm in study.scored if arm.runs[0].config.train.start_from]:
        seen = "longer sentences, or the test" if study.task.translates else f"the {study.split}"
        yield (
            f"Training went on from earlier weights for {study.naming(further)}. The budget, the "
            "training lengths and the overlap with training cover only this stage: those weights "
            f"may have seen {seen} set."
        )


def _unequal_arms(study: Study) -> Iterator[str]:
    groups = [[run for arm in group for run in arm.runs] for group in study.groups]
    for runs in groups:
        tokens = [run.results["target_tokens"] for run in runs]
        if max(tokens) > _SAME_BUDGET * min(tokens):
            whose = f" of {study.task.subtask(runs[0].config)}" * study.spans_suite
            kind = "token " * study.task.unit.endswith("tokens")
            yield f"The runs{whose} differ in their {kind}budget: {study.token_budget(runs)}."
    for what, value_of in _SHOULD_AGREE.items():
        if any(len(set(map(value_of, runs))) > 1 for runs in groups):
            yield f"The runs differ in their {what}, which may explain a difference in score."


def _no_headroom(study: Study) -> Iterator[str]:
    means = {
        label: sample.scores.mean()
        for label, sample in study.samples.items()
        if sample.metric.bounded
    }
    if stuck := [label for label, score in means.items() if min(score, 100 - score) < _HEADROOM]:
        yield (
            f"For {study.naming(stuck)}, {study.measure} is at its floor or its ceiling, where it "
            "cannot tell systems apart."
        )


def _scattered_seeds(study: Study) -> Iterator[str]:
    scores = {label: s.scores for label, s in study.samples.items() if not s.metric.bounded}
    if scattered := [label for label, x in scores.items() if 0 < 2 * x.min() < x.max()]:
        yield (
            f"For {study.naming(scattered)}, one seed's {study.measure} is over twice another's. "
            "The worst seed then rules the mean and widens the intervals, which can hide even a "
            "large difference. Read each seed's score."
        )


def _unsettled(study: Study) -> Iterator[str]:
    curve = study.lead.runs[0].curve
    title = "score" if study.spans_suite else curve.title
    gains = {
        arm.label: [_late_gain(run) for run in arm.runs] for arm in study.scored if arm.runs[0].log
    }
    known = {label: [g for g in values if g is not None] for label, values in gains.items()}
    if moving := [label for label, late in known.items() if late and mean(late) > curve.notable]:
        yield (
            f"Dev {title} was still {curve.improving} at the end for {study.naming(moving)}, so "
            "this study may rank only the speed of learning."
        )
    if unknown := [label for label, values in known.items() if not values]:
        yield (
            f"There are too few validations to tell if dev {title} had levelled off for "
            f"{study.naming(unknown)}."
        )


def _late_gain(run: Run) -> float | None:
    curve = run.curve
    scores = [(row["step"], curve.as_score(row[curve.key])) for row in run.log if curve.key in row]
    early = [score for step, score in scores if step <= _EARLY * run.results["steps"]]
    return scores[-1][1] - max(early) if early else None
