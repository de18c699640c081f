"""How a run's scores print."""

from typing import Any

from locant.config.schema import PAPER_METRICS, Config
from locant.config.wording import search_in_words

_EXAMPLES = {
    "language_model": "documents",
    "masked_lm": "documents",
    "summarisation": "examples",
    "classification": "examples",
    "images": "images",
}


def evaluation_lines(config: Config, name: str, scores: dict[str, Any]) -> str:
    if config.task == "translation":
        return _translation_lines(name, scores)
    from locant.tasks.metrics import metrics_for

    def figures(own: dict[str, Any]) -> str:
        return "  ".join(f"{metric.title} {own[metric.name]:.2f}" for metric in metrics_for(config))

    size = f"{scores['sentences']:,} {'synthetic ' * scores['synthetic']}{_EXAMPLES[config.task]}"
    lines = [f"{figures(scores)}  ({size})"]
    lines += [
        f"{baseline}: {figures(own)}" for baseline, own in scores.get("baselines", {}).items()
    ]
    if len(lengths := scores.get("by_length", {})) > 1:
        lines.append(
            "perplexity by window: " + ", ".join(f"{n}: {x:.2f}" for n, x in lengths.items())
        )
    return "\n".join(f"{name}: {line}" for line in lines)


def _translation_lines(name: str, scores: dict[str, Any]) -> str:
    # Runs from before exact match was scored lack it.
    exact = f"exact match {scores['exact_match']:.2f}%  " if "exact_match" in scores else ""
    return (
        f"{name}: BLEU {scores['bleu']:.2f}  chrF {scores['chrf']:.2f}  "
        f"perplexity {scores['perplexity']:.2f}  {exact}"
        f"({scores['sentences']:,} {'synthetic ' * scores['synthetic']}sentences)"
        + "".join(f"\n{name}: {line}" for line in paper_lines(scores))
    )


def paper_lines(scores: dict[str, Any]) -> list[str]:
    return [
        f"{title} {scores[name]:.2f}, which is no sacreBLEU figure"
        for name, title in PAPER_METRICS.items()
        if name in scores
    ]


def method_lines(config: Config, scores: dict[str, Any], weights: dict[str, Any]) -> str:
    chosen = f"{weights['kind']} weights (step {', '.join(map(str, weights['steps']))})"
    if config.task == "translation":
        search = search_in_words(config.model, config.decode)
        return f"{search}, {chosen}\nsacreBLEU {scores['signature']}"
    how = [scores["search"]] if "search" in scores else []
    how += [f"windows of {config.data.max_length:,} tokens"] * ("tokens" in scores)
    return f"{', '.join([*how, chosen])}\n{scores['signature']}"
