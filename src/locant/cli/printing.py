"""How a run's scores print."""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from locant.cli.outputs import paper_lines
from locant.config.schema import Config
from locant.config.wording import search_in_words
from locant.nouns import count_of
from locant.tasks.registry import describe

_MOST_BANDS = 10
_MARGIN = "  (the model's ROUGE-L less this: {delta:+.2f}, 95% from {low:+.2f} to {high:+.2f})"


def evaluation_lines(config: Config, name: str, scores: dict[str, Any]) -> str:
    description = describe(config)
    size = count_of(scores["sentences"], "synthetic " * scores["synthetic"] + description.examples)
    titles = {metric.name: metric.title for metric in description.metrics(config)}
    if description.translates:
        titles = {"bleu": "BLEU", "chrf": "chrF", "perplexity": "perplexity"}

    def figures(found: dict[str, Any]) -> str:
        return "  ".join(f"{title} {found[key]:.2f}" for key, title in titles.items())

    exact = f"exact match {scores['exact_match']:.2f}%  " if description.translates else ""
    lines = [f"{figures(scores)}  {exact}({size})", *paper_lines(scores)]
    for label, found in scores.get("baselines", {}).items():
        lead = _MARGIN.format(**found["margin"]) if "margin" in found else ""
        lines.append(f"{label}: {figures(found)}{lead}")
    if len(lengths := scores.get("by_length", {})) > 1:
        windows = ", ".join(f"{n}: {x:.2f}" for n, x in lengths.items())
        lines.append(f"perplexity by window: {windows}")
    for length, bits in scores.get("bits_per_byte_by_length", {}).items():
        by_word = f"perplexity per word {scores['word_perplexity_by_length'][length]:.5g}"
        lines.append(f"bits per byte {bits:.4f}  {by_word}  (windows of {int(length):,})")
    if len(rows := scores.get("by_source_length", [])) > 1:
        lines.append(f"exact match by length: {', '.join(_in_bands(rows))}")
    return "\n".join(f"{name}: {line}" for line in lines)


def _in_bands(rows: list[dict[str, Any]]) -> Iterator[str]:
    size = math.ceil(len(rows) / _MOST_BANDS)
    for band in (rows[start : start + size] for start in range(0, len(rows), size)):
        ends = dict.fromkeys(str(row["length"]) for row in (band[0], band[-1]))
        score = fmean([row["exact_match"] for row in band], [row["examples"] for row in band])
        yield f"{'-'.join(ends)}: {score:.0f}"


def method_lines(config: Config, scores: dict[str, Any], weights: dict[str, Any]) -> str:
    chosen = f"{weights['kind']} weights (step {', '.join(map(str, weights['steps']))})"
    if describe(config).translates:
        search = search_in_words(config.model, config.decode)
        return f"{search}, {chosen}\nsacreBLEU {scores['signature']}"
    how = [scores["search"]] if "search" in scores else []
    how += [f"windows of {count_of(config.data.max_length, 'tokens')}"] * ("tokens" in scores)
    how += [f"stride {config.data.eval_stride:,}"] * bool(config.data.eval_stride)
    return f"{', '.join([*how, chosen])}\n{scores['signature']}"
