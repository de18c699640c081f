"""Summarisation's baselines: a sentence or a passage of the input, which needs no training."""

from typing import NamedTuple

from locant.report.study import Study
from locant.report.systems import groups


class Extract(NamedTuple):
    name: str
    scores: dict[str, dict[str, float]]  # by split and metric
    score: float  # on the study's split, by its metric
    beside: list[str]  # the variants that were scored on the same examples


def extracts_of(study: Study) -> list[Extract]:
    splits, found = study.splits, []
    results = {arm.label: arm.runs[0].results for arm in study.scored}
    sets = {
        label: tuple((result[split]["sha256"], result[split]["signature"]) for split in splits)
        for label, result in results.items()
    }
    for labels in (alike := groups(sets)):
        result, whose = results[labels[0]], f" for {labels[0]}" * (len(alike) > 1)
        for name in result[study.split].get("baselines", {}):
            scores = {split: result[split]["baselines"][name] for split in splits}
            score = scores[study.split][study.metric.name]
            found.append(Extract(f"{name} extract{whose}", scores, score, labels))
    return found


def not_above(study: Study, extract: Extract) -> list[str]:
    return [v for v in extract.beside if study.samples[v].scores.mean() <= extract.score]
