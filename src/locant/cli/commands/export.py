"""locant export"""

from argparse import ArgumentParser, Namespace

from locant.cli.flags import add_plugin


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", help="a run folder")
    parser.add_argument("--output", required=True, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--weights", choices=["best", "latest", "average"])
    add_plugin(parser)


def run(arguments: Namespace) -> None:
    from locant.huggingface.export import export_run
    from locant.runs.folder import RunFolder
    from locant.system.terminal import note, warn

    output = arguments.output
    family, why_not = export_run(arguments.run, output, arguments.weights)
    if not family:
        warn(f"transformers cannot load this model: {why_not}.")
        print(f"{output} holds weights.safetensors, under locant's names, with the run's config.")
        return
    if prefix := RunFolder.open(arguments.run).config().data.source_prefix:
        note(f"In transformers, put {prefix!r} before each source yourself.")
    print(f"{output} holds a {family} for transformers.")
