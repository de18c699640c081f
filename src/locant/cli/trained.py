"""The flags of the commands that use a trained model."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from locant.cli.flags import add_plugin
from locant.config.schema import DecodeConfig

if TYPE_CHECKING:
    from locant.inference.restore import RestoredRun


def add_run(parser: ArgumentParser) -> None:
    """Adds the run, and the flags that say which of its models is meant."""
    parser.add_argument("run", help="a run folder")
    add_plugin(parser)
    parser.add_argument("--weights", choices=["best", "latest", "average"])
    parser.add_argument(
        "--dtype", choices=["float32", "bfloat16"], help="the precision; by default float32"
    )
    parser.add_argument(
        "--positions",
        metavar="SCHEME",
        help="the run's scheme, with other values for the options that are meant for evaluation",
    )


def add_model_flags(parser: ArgumentParser, translates: bool = True) -> None:
    add_run(parser)
    decoding = parser.add_argument_group("decoding (by default as in the run's config)")
    decoding.add_argument("--beam", type=int, metavar="N", help="beam size; 1 is greedy")
    decoding.add_argument("--alpha", type=float, metavar="A", help="the length penalty's power")
    decoding.add_argument(
        "--length-penalty",
        choices=["gnmt", "plain"],
        help="((5 + length) / 6)^alpha, or length^alpha",
    )
    decoding.add_argument("--batch-size", type=int, metavar="N", help="sentences at a time")
    if translates:
        decoding.add_argument(
            "--monotonic-window",
            type=int,
            metavar="N",
            help="attention moves 0 to N tokens on a step",
        )
        decoding.add_argument(
            "--max-source-length", type=int, metavar="N", help="tokens read of a source; 0 is all"
        )
        decoding.add_argument(
            "--max-output-ratio", type=float, metavar="R", help="output tokens per source token"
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


def trained_model(arguments: Namespace) -> "RestoredRun":
    from locant.inference.restore import restore_run

    decode = decode_options(arguments)
    return restore_run(arguments.run, arguments.positions, arguments.command, **decode)


def decode_options(arguments: Namespace) -> dict[str, Any]:
    return {key.name: getattr(arguments, key.name, None) for key in fields(DecodeConfig)}
