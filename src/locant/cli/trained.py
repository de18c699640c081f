"""What the commands that use a trained model share: its flags, and how its scores print."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from locant.cli.flags import add_plugin
from locant.config.schema import PAPER_METRICS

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


def trained_model(arguments: Namespace) -> "TrainedModel":
    from locant.inference import TrainedModel

    keys = "beam", "alpha", "length_penalty", "batch_size", "weights", "paper_metric"
    options = {key: getattr(arguments, key, None) for key in keys}
    return TrainedModel(arguments.run, arguments.positions, **options)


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


def method_lines(scores: dict[str, Any], weights: dict[str, Any]) -> str:
    form = " (plain penalty)" if scores.get("length_penalty") == "plain" else ""
    beam = f"beam {scores['beam']}, alpha {scores['alpha']}{form}"
    search = beam if scores["beam"] > 1 else "greedy"
    steps = ", ".join(map(str, weights["steps"]))
    return f"{search}, {weights['kind']} weights (step {steps})\nsacreBLEU {scores['signature']}"
