"""What the commands that use a trained model share: its flags, and how its scores print."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from locant.cli.flags import add_plugin
from locant.config.schema import PAPER_METRICS, Config, DecodeConfig
from locant.config.wording import search_in_words

if TYPE_CHECKING:
    from locant.inference import TrainedModel


def add_model_flags(parser: ArgumentParser) -> None:
    parser.add_argument("run", help="a run folder")
    add_plugin(parser)
    decoding = parser.add_argument_group("decoding (by default as in the run's config)")
    decoding.add_argument("--beam", type=int, metavar="N", help="beam size; 1 is greedy")
    decoding.add_argument("--alpha", type=float, metavar="A", help="the length penalty's power")
    decoding.add_argument(
        "--length-penalty",
        choices=["gnmt", "plain"],
        help="((5 + length) / 6)^alpha, or length^alpha",
    )
    decoding.add_argument("--batch-size", type=int, metavar="N", help="sentences at a time")
    decoding.add_argument("--weights", choices=["best", "latest", "average"])
    decoding.add_argument(
        "--positions",
        metavar="SCHEME",
        help="the run's scheme, with other values for the options that are meant for evaluation",
    )
    decoding.add_argument(
        "--monotonic-window", type=int, metavar="N", help="attention moves 0 to N tokens on a step"
    )
    decoding.add_argument(
        "--passes", type=int, metavar="N", help="of a non-autoregressive model's Mask-Predict"
    )
    sampling = parser.add_argument_group("sampling")
    sampling.add_argument("--sample", action=BooleanOptionalAction, help="in place of a search")
    sampling.add_argument("--temperature", type=float, metavar="T")
    sampling.add_argument("--top-k", type=int, metavar="K", help="from the K likeliest tokens")
    sampling.add_argument("--top-p", type=float, metavar="P", help="from the fewest that reach P")
    sampling.add_argument("--seed", type=int, metavar="N")


def trained_model(arguments: Namespace) -> "TrainedModel":
    from locant.inference import TrainedModel

    options = {key.name: getattr(arguments, key.name, None) for key in fields(DecodeConfig)}
    n_best = getattr(arguments, "n_best", None) or 1
    return TrainedModel(arguments.run, arguments.positions, n_best, **options)


def evaluation_line(name: str, scores: dict[str, Any]) -> str:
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
    search = search_in_words(config.model, config.decode)
    steps = ", ".join(map(str, weights["steps"]))
    return f"{search}, {weights['kind']} weights (step {steps})\nsacreBLEU {scores['signature']}"
