"""The caveats that come from a task's own lengths and outputs, and from its position schemes."""

import re
from collections.abc import Iterator
from typing import Any

from locant.data.lengths import CONCATENATED
from locant.report.extracts import extracts_of, not_above
from locant.report.run import Run
from locant.report.study import Arm, Study
from locant.report.wording import counted, listed
from locant.runs.identity import differences

_LEARNED = re.compile(r"\blearned\b")
_MANY_CUT = 0.01
# Of the share of tokens that would lie past the training length, if every window were full.
_FILLED = 0.5


def _has_table(arm: Arm) -> bool:
    """Whether a scheme has a row for each position. Format 1 has only its string to go by."""
    if (tables := arm.runs[0].manifest.get("position_tables")) is not None:
        return bool(tables)
    return any(map(_LEARNED.search, arm.config.model.schemes.values()))


def _untrained_rows(study: Study) -> Iterator[str]:
    if study.task.translates and (arms := list(filter(_has_table, study.scored))):
        yield (
            f"The position table of {listed(arm.label for arm in arms)} keeps its random initial "
            "vectors past the longest training sentence, which had at most "
            f"{max(arm.runs[0].folder.training_tokens() for arm in arms)} tokens. Longer sentences "
            "use those vectors as they are: no position is clamped or interpolated."
        )


def _untrained_windows(study: Study) -> Iterator[str]:
    def outgrows_table(arm: Arm) -> bool:
        return max(arm.config.data.window_lengths) > arm.config.data.max_length and _has_table(arm)

    labels = [arm.label for arm in study.scored if outgrows_table(arm)]
    if study.task.windows and labels:
        yield (
            f"The position table of {listed(labels)} keeps its initial vectors past the training "
            "length. Longer windows use them as they are: no position is clamped or interpolated."
        )


def edited_schemes(study: Study) -> Iterator[str]:
    manifests = [run.manifest for run in study.runs]
    allowed = {edit["scheme"] for each in manifests for edit in each.get("allowed_edits", [])}
    for name in sorted(allowed):
        yield (
            f"The scheme {name} was edited to compute something else, and "
            "train.allow_edited_scheme let training go on. The scores mix its old and new code."
        )
    changed = {
        each.name.split("'")[1]
        for arm in study.scored
        for run in arm.runs
        for each in differences(arm.runs[0].folder.identity(), run.folder.identity())
        if each.is_of_scheme
    }
    for name in sorted(changed - allowed):
        yield f"The code of the scheme {name} was edited between runs."


def _older_ramp(study: Study) -> Iterator[str]:
    """A label from format 1 reads as YaRN's present default."""
    unsaid = [arm for arm in study.scored if "yarn" in arm.label and "ramp" not in arm.label]
    if labels := [a.label for a in unsaid if "ramp=turns" in str(a.config.model.schemes)]:
        yield f"YaRN in {listed(labels)} has ramp=turns, and not the default of its authors' code."


def unfilled_windows(study: Study) -> Iterator[str]:
    """Warns of short documents: a window ends with its document, short of the far positions."""
    if not study.task.windows:
        return
    for arm in study.scored:
        bands = arm.runs[0].results[study.split]["by_position"]
        reached, lengths = bands[-1]["last"] + 1, arm.config.data.window_lengths
        # The band that holds the training length counts, so the share is never too low.
        beyond = sum(band["tokens"] for band in bands if band["last"] >= lengths[0])
        share = beyond / sum(band["tokens"] for band in bands)
        if unfilled := [f"{length:,}" for length in lengths[1:] if length > reached]:
            yield (
                f"The longest {study.split} document has {reached:,} tokens, so the perplexity at "
                f"{listed(unfilled)} tokens says nothing of windows that long."
            )
        elif lengths[-1] > lengths[0] and share < _FILLED * (1 - lengths[0] / lengths[-1]):
            yield (
                f"Most {study.split} documents are short: in windows of {lengths[-1]:,} tokens, "
                f"only {share:.0%} of the tokens lie past the training length."
            )


def _outputs(study: Study) -> Iterator[str]:
    flags = {
        "cut": "cut at the length limit",
        "shortened": "made from only the start of a source that was too long",
        "empty": "empty",
    }
    for split in (study.split, CONCATENATED):
        scores = [_flags(run, split) for run in study.runs if split in run.results]
        total = counted(sum(each["sentences"] for each in scores), f"{split} {study.task.output}")
        for flag, wording in flags.items():
            if count := sum(each.get(flag, 0) for each in scores):
                yield f"Of {total} in all, {count:,} {'was' if count == 1 else 'were'} {wording}."


def _flags(run: Run, split: str) -> dict[str, Any]:
    """The split's results, with a count of empty outputs, which only translation records."""
    return {"empty": run.text(split, "hypothesis").count("")} | run.results[split]


def _cut_inputs(study: Study) -> Iterator[str]:
    if study.task.translates:
        return
    trained_on = {arm.label: arm.runs[0].training_set for arm in study.scored}
    shares = {
        label: data.get("shortened", 0) / max(data["pairs"], 1)
        for label, data in trained_on.items()
    }
    if cut := [label for label, share in shares.items() if share >= _MANY_CUT]:
        yield (
            f"For {study.naming(cut)}, up to {max(shares.values()):.0%} of the training examples "
            f"are over data.max_length, and lose their end. So do long {study.split} examples."
        )


def _unlabelled(study: Study) -> Iterator[str]:
    def left_out(arm: Arm) -> int:
        return arm.runs[0].training_set.get("dropped", {}).get("no_label", 0)

    if arms := list(filter(left_out, study.scored)):
        yield (
            f"For {study.naming([arm.label for arm in arms])}, examples with the label "
            f"{arms[0].config.data.no_label} were taken to have none, and left out of every split. "
            "If that is a class, set data.no_label=''."
        )


def _constant_answers(study: Study) -> Iterator[str]:
    def is_constant(run: Run) -> bool:
        return len(set(run.text(study.split, "hypothesis"))) == 1

    labels = [arm.label for arm in study.scored if any(map(is_constant, arm.runs))]
    if study.task.constant_is_suspect and labels:
        yield (
            f"For {study.naming(labels)}, a run gives every {study.split} {study.task.example} "
            "the same answer, so its score shows no learning."
        )


def _extracts(study: Study) -> Iterator[str]:
    for extract in extracts_of(study):
        if below := not_above(study, extract):
            yield (
                f"For {study.naming(below)}, mean {study.measure} is no higher than the "
                f"{extract.score:.1f} of the {extract.name}, which needs no training."
            )


CHECKS = (
    edited_schemes,
    _untrained_rows,
    _untrained_windows,
    _older_ramp,
    unfilled_windows,
    _outputs,
    _cut_inputs,
    _unlabelled,
    _constant_answers,
    _extracts,
)
