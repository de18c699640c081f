"""locant benchmark"""

import json
from argparse import ArgumentParser, Namespace

from locant.cli.flags import add_json, add_launching, add_plugin, add_workdir, slurm_options
from locant.errors import LocantError
from locant.system.terminal import note


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "schemes", nargs="+", metavar="SCHEME", help="as in model.positions: 'shaw(clip=4)'"
    )
    parser.add_argument(
        "--tasks",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="only these tasks: generators, also a plug-in's, multi30k or language_model",
    )
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="runs on each task")
    parser.add_argument(
        "--fresh-baselines",
        action="store_true",
        help="also train the suite's baselines, and use no recorded ones",
    )
    add_workdir(parser)
    add_plugin(parser)
    add_json(parser)
    add_launching(parser.add_argument_group("launching"))
    parser.set_defaults(config=None)
    parser.epilog = (
        "--config.seed=N starts from another seed. Any other --config.KEY=VALUE changes the "
        "recipe, for which no recorded baseline holds. The task language_model takes "
        "--config.data.train and --config.data.test."
    )


def run(arguments: Namespace) -> None:
    from locant.benchmark import suite
    from locant.benchmark.launch import Benchmark
    from locant.benchmark.writing import write_scorecard

    slurm = slurm_options(arguments.slurm)
    benchmark = Benchmark(
        suite.STANDARD,
        arguments.schemes,
        arguments.workdir,
        tasks=arguments.tasks,
        seeds=arguments.seeds,
        overrides=arguments.overrides,
        fresh_baselines=arguments.fresh_baselines,
        seeds_at_once=arguments.seeds_at_once,
    )
    if slurm is not None and benchmark.submit(slurm, arguments.jobs):
        note("When the jobs have ended, run the same command for the scorecard.")
        return
    benchmark.train(arguments.jobs if slurm is None else None)
    scorecard = benchmark.scorecard()
    short = write_scorecard(scorecard, benchmark.path)
    print(json.dumps(scorecard.to_json()) if arguments.json else f"\n{short}")
    if scorecard.failures:
        status = f"locant status {benchmark.path / 'sweeps' / 'TASK'}"
        raise LocantError(f"{' '.join(scorecard.failures)} For the causes: {status}")
