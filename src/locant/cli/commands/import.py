"""locant import"""

from argparse import ArgumentParser, Namespace

from locant.cli.flags import add_workdir

# The first of these that the imported run's task allows is suggested.
_TO_TRY = {
    "translate": "echo 'The house is small.' | locant translate {run}",
    "generate": "echo 'The house is' | locant generate {run}",
    "evaluate": "locant train --config {run} --config.task=classification "
    "--config.data.train=FILE --workdir NEW",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="a name on the Hugging Face Hub, or a folder")
    add_workdir(parser)
    parser.set_defaults(config=None)
    parser.epilog = (
        "Choose T5's task with --config.data.target_lang or --config.data.source_prefix."
    )


def run(arguments: Namespace) -> None:
    from locant.huggingface.run import import_model
    from locant.tasks.registry import describe

    results = import_model(arguments.model, arguments.workdir, arguments.overrides)
    task = describe(results["task"])
    command = next(name for name in _TO_TRY if name in task.commands)
    print(f"{results['parameters']:,} parameters.")
    if command == "translate":
        print(f"Each source gets the prefix {results['prefix']!r}.")
    if results["needs_float32"]:
        print("bfloat16 moves this model's loss by over 1%, so model.dtype defaults to float32.")
    if options := ", ".join(f"{key}={value}" for key, value in results["generation"].items()):
        print(f"The checkpoint suggests {options}. locant decodes by its `decode` keys instead.")
    to_try = _TO_TRY[command]
    if task.has("labelled_text"):
        to_try = "locant evaluate {run} --data FILE"
    print(f"Try: {to_try.format(run=arguments.workdir)}")
