"""locant sweep"""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import TYPE_CHECKING

from locant.cli.flags import (
    add_cards,
    add_config,
    add_launching,
    add_workdir,
    planner_for,
    slurm_options,
)
from locant.errors import InputError

if TYPE_CHECKING:
    from locant.sweeps.experiment import Experiment


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "experiment",
        nargs="?",
        help="a Python file, a name such as quickstart, or a sweep's folder; else the workdir",
    )
    add_config(parser, required=False)
    add_workdir(parser)
    add_cards(parser)

    design = parser.add_argument_group("the experiment (these win over an experiment file)")
    design.add_argument(
        "--vary",
        nargs="+",
        action="append",
        default=[],
        metavar=("KEY", "VALUE"),
        help="with --config: a key and its values; several make a grid",
    )
    design.add_argument("--seeds", type=int, metavar="N", help="runs of each variant")
    design.add_argument(
        "--until-decided",
        metavar="MARGIN",
        help="add seeds to each comparison until it shows a difference, or none beyond this",
    )
    design.add_argument("--max-seeds", metavar="N", help="with --until-decided: the most seeds")
    design.add_argument("--baseline", metavar="LABEL", help="the variant to compare against")
    design.add_argument(
        "--metric", help="to compare and tune by; else the task's main one, such as bleu"
    )
    design.add_argument(
        "--scaled-down", action="store_true", help="a paper's experiment, small and on Multi30k"
    )
    design.add_argument(
        "--learning-rates",
        nargs="+",
        metavar="RATE",
        help="try each on every variant first, and keep the best on dev",
    )

    design.add_argument(
        "--moved",
        nargs=2,
        action="append",
        default=[],
        metavar=("OLD", "NEW"),
        help="with a sweep's folder: the data or weights that were at OLD are now at NEW",
    )

    where = parser.add_argument_group("launching")
    where.add_argument(
        "--dry-run",
        action="store_true",
        help="check every config, and list the runs and their cost",
    )
    add_launching(where)


def run(arguments: Namespace) -> None:
    from locant.sweeps.dry_run import dry_run
    from locant.sweeps.launch import Launch

    slurm, planner = slurm_options(arguments.slurm), planner_for(arguments)
    experiment, overrides = _experiment(arguments), arguments.overrides
    launch = Launch(experiment, arguments.workdir, overrides, arguments.seeds_at_once)
    if arguments.dry_run:
        cluster = None if slurm is None else launch.cluster(slurm, arguments.jobs)
        script = cluster.dry_run(launch.work) if cluster else ""
        print(f"{dry_run(launch)}\n\n{script}".rstrip())
        if planner and launch.tasks:
            from locant.checks.planning.plan import as_table

            plans = {
                label: planner.plan(task.config, len(task.vocabulary or ()))
                for label, task in launch.tasks.items()
            }
            print(f"\n{as_table(plans)}")
    elif slurm is not None:
        launch.submit(slurm, arguments.jobs)
        print(f"Follow them with: locant status {arguments.workdir}")
    else:
        print(f"\n{launch.train(arguments.jobs)}")
        launch.sweep.require_sound_runs()


def _experiment(arguments: Namespace) -> "Experiment":
    from locant.plugins.loading import load
    from locant.runs.sweep import SweepFolder
    from locant.sweeps.experiment import Experiment, grid
    from locant.sweeps.launch import open_experiment
    from locant.sweeps.stored import StoredStudy

    given, is_described = arguments.experiment, arguments.config or arguments.vary
    if not (given or is_described) and SweepFolder(arguments.workdir).exists():
        given = SweepFolder(arguments.workdir).path.absolute()
    if bool(given) == bool(is_described):
        raise InputError("give either an experiment or a sweep's folder, or --config with --vary.")
    if is_described:
        axes = [(key, values) for key, *values in arguments.vary]
        given = Experiment(base=arguments.config, variants=grid(axes))
    experiment = open_experiment(given, arguments.scaled_down, dict(arguments.moved))
    if isinstance(experiment, StoredStudy):  # a plug-in that is named wins over the stored copy
        for plugin in arguments.plugin:
            load(plugin)
    names = "seeds", "baseline", "metric", "learning_rates", "until_decided", "max_seeds"
    flags = {name: getattr(arguments, name) for name in names}
    return replace(experiment, **{key: value for key, value in flags.items() if value is not None})
