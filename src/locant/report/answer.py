"""The top of a report: the answer in a sentence, and what must be said beside it."""

from locant.report import wording
from locant.report.extracts import extracts_of
from locant.report.methods import budget
from locant.report.study import Study
from locant.report.suite import SuiteScores
from locant.report.windows import means_at_the_ends
from locant.report.wording import direction, listed, span
from locant.statistics.solving import AT_AN_END, FAILED, attainment

# Past its training length, a model has failed if it is this many times worse.
_FAR_WORSE = 2


def answer(study: Study, suite: SuiteScores | None) -> tuple[str, str]:
    """The sentence that answers the study's question, and the sentences that follow it."""
    sentences = [suite.finding()] if suite else []
    sentences += _all_fail(study) + _all_fail_in_long_windows(study)
    alone = not (study.pairs or suite)
    if study.runs and (alone or extracts_of(study)):
        sentences.append(_means(study))
    if study.pairs or not sentences:
        sentences.append(wording.verdicts(study.declared, f"{study.split} ", study.scope))
    sentences += wording.qualifications(study.declared)
    sentences += [budget(study)] if study.runs else []
    return sentences[0], " ".join(sentences[1:])


def _all_fail(study: Study) -> list[str]:
    """Says so if no variant copes with the unseen lengths, whatever their ranking there."""
    if study.unseen is None or not study.metric.bounded:
        return []
    arms, seen = study.beside_lead(study.split), ~study.unseen
    unseen = [study.tested[arm.label] for arm in arms]
    familiar = [arm.sample(study.split, arm.metric, seen) for arm in arms if seen.any()]
    bounds = [attainment(sample).mean() / _FAR_WORSE for sample in familiar] or [FAILED] * len(arms)
    means = (attainment(sample).mean() for sample in unseen)
    if any(x > min(FAILED, max(AT_AN_END, bound)) for x, bound in zip(means, bounds, strict=True)):
        return []
    text = f"{_everyone([arm.label for arm in arms])} fails{study.scope}: mean {study.measure} is "
    text += f"{span((sample.mean for sample in unseen), '.1f')} there"
    if familiar:
        text += f", against {span((sample.mean for sample in familiar), '.1f')} at the seen ones"
    return [f"{text}."]


def _all_fail_in_long_windows(study: Study) -> list[str]:
    ends = means_at_the_ends(study)
    if not ends or not all(far > _FAR_WORSE * near for near, far in ends.values()):
        return []
    trained, longest = (span(values, ",.1f") for values in zip(*ends.values(), strict=True))
    return [
        f"{_everyone(list(ends))} fails past its training length: mean perplexity is {longest} in "
        f"the longest windows, against {trained} at that length."
    ]


def _everyone(labels: list[str]) -> str:
    return "Every variant" if len(labels) > 1 else labels[0]


def _means(study: Study) -> str:
    """The mean scores, for a study with nothing to compare, or with extracts to set beside."""
    metric, arms = study.metric, study.beside_lead(study.split)
    means = (f"{study.tested[arm.label].mean:{metric.digits}} for {arm.label}" for arm in arms)
    text = f"Mean {study.split} {metric.title}{study.scope} is {listed(means)}.{direction(metric)}"
    extracts = [each for each in extracts_of(study) if study.lead.label in each.beside]
    if bars := [f"{each.score:{metric.digits}} for the {each.name}" for each in extracts]:
        text += f" With no training it is {listed(bars)}."
    return text
