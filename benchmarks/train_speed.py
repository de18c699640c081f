"""Real target tokens a second in training: locant beside an equal torch.nn.Transformer.

Each measurement is a fresh process, the two sides take turns, and both get the same data, cores
and allocator setting. Run it on a quiet machine: `make benchmark`.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import islice
from statistics import median

from locant.cli.allocator import SETTINGS
from locant.config.load import resolve
from locant.config.schema import Config
from locant.data.packing import Cursor
from locant.data.prepare import Prepared, prepare

SIDES = ("locant", "torch")
WARM_UP_STEPS = 3


def locant_steps(config: Config, data: Prepared) -> tuple[int, Iterator[int]]:
    """The number of parameters, and an iterator that takes a step and yields its real tokens."""
    import jax

    from locant.tasks.translation import TranslationTask
    from locant.training.devices import DataParallel
    from locant.training.schedule import learning_rate
    from locant.training.step import State, Update

    task = TranslationTask(config, data)
    devices = DataParallel(Update.of(task.objective, config.train), config.train)
    params = task.objective.init(jax.random.key(config.seed))

    def steps() -> Iterator[int]:
        state = devices.place(State.initial(params))
        for step, (batch, _) in enumerate(task.batches(Cursor()), start=1):
            rate = learning_rate(config.train, step)
            state, outcome = devices.step(state, batch, config.seed, step, rate)
            yield int(devices.fetch(outcome).tokens)

    return sum(x.size for x in jax.tree.leaves(params)), steps()


def measure(side: str, config: Config, steps: int) -> dict[str, float]:
    if side == "torch":
        from torch_transformer import torch_steps as start
    else:
        start = locant_steps
    parameters, running = start(config, prepare(config.data))
    began = time.perf_counter()
    sum(islice(running, WARM_UP_STEPS))
    warm = time.perf_counter()
    tokens = sum(islice(running, steps))
    return {
        "tokens_per_second": tokens / (time.perf_counter() - warm),
        "tokens_per_step": tokens / steps,
        "warm_up_seconds": warm - began,
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "parameters": parameters,
    }


def compare(pairs: int) -> None:
    environment = os.environ | {name: str(value) for name, (_, value) in SETTINGS.items()}
    environment["JAX_PLATFORMS"] = "cpu"
    results: dict[str, list[dict[str, float]]] = {side: [] for side in SIDES}
    ratios = []
    for pair in range(pairs):
        for side in SIDES if pair % 2 == 0 else reversed(SIDES):
            command = [sys.executable, *sys.argv, "--side", side]
            results[side].append(json.loads(subprocess.check_output(command, env=environment)))
        ours, theirs = (results[side][-1] for side in SIDES)
        if ours["parameters"] != theirs["parameters"]:
            sys.exit(f"the models differ: {ours['parameters']} and {theirs['parameters']} weights")
        ratios.append(ours["tokens_per_second"] / theirs["tokens_per_second"])
        print(f"pair {pair + 1}: ratio {ratios[-1]:.2f}", file=sys.stderr)

    for side, runs in results.items():
        medians = (f"{key} {median(run[key] for run in runs):,.0f}" for key in runs[0])
        print(f"{side}: {', '.join(medians)}")
    print(f"median ratio {median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="multi30k_tiny")
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--steps", type=int, default=30, help="timed steps in each measurement")
    parser.add_argument("--side", choices=SIDES, help="measure one side once, and print JSON")
    arguments = parser.parse_args()
    if arguments.side:
        print(json.dumps(measure(arguments.side, resolve(arguments.config), arguments.steps)))
    else:
        compare(arguments.pairs)
