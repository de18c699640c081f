"""Real target tokens a second in training: locant beside an equal torch.nn.Transformer.

Each side is a process of its own with the same data, cores and allocator setting. They take short
turns, so that a drift in the machine's speed falls on both. Run it with `make benchmark`.
"""

import argparse
import json
import os
import resource
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice, product
from statistics import median
from subprocess import PIPE, Popen

from locant.cli.allocator import SETTINGS
from locant.config.load import resolve
from locant.config.schema import Config
from locant.data.packing import Cursor
from locant.data.prepare import Prepared, prepare

SIDES = ("locant", "torch")
STEPS_A_TURN = 4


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


def serve(side: str, config: Config) -> None:
    """Warms up, then takes a turn for each line on stdin. Every answer is a line of JSON."""
    if side == "torch":
        from torch_transformer import torch_steps as start
    else:
        start = locant_steps
    parameters, running = start(config, prepare(config.data))
    for _ in chain(["warm-up"], sys.stdin):
        began = time.perf_counter()
        tokens = sum(islice(running, STEPS_A_TURN))
        turn = {
            "seconds": time.perf_counter() - began,
            "tokens": tokens,
            "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
            "parameters": parameters,
        }
        print(json.dumps(turn), flush=True)


def run_pair(order: Sequence[str], turns: int) -> dict[str, dict[str, float]]:
    allocator = {name: str(value) for name, (_, value) in SETTINGS.items()}
    environment = os.environ | allocator | {"JAX_PLATFORMS": "cpu"}
    workers, answers = {}, {}
    with ExitStack() as stack:
        for side in order:
            command = [sys.executable, *sys.argv, "--side", side]
            worker = Popen(command, stdin=PIPE, stdout=PIPE, env=environment, text=True)
            workers[side] = stack.enter_context(worker)
            answers[side] = [json.loads(worker.stdout.readline())]
        for _, side in product(range(turns), order):
            time.sleep(0.3)  # lets the other side's threads stop spinning
            print(file=workers[side].stdin, flush=True)
            answers[side].append(json.loads(workers[side].stdout.readline()))
    return {
        side: {
            "tokens/s": sum(t["tokens"] for t in timed) / sum(t["seconds"] for t in timed),
            "tokens a step": sum(t["tokens"] for t in timed) / (turns * STEPS_A_TURN),
            "warm-up seconds": warm_up["seconds"],
            "peak MB": timed[-1]["megabytes"],
            "parameters": warm_up["parameters"],
        }
        for side, (warm_up, *timed) in answers.items()
    }


def compare(pairs: int, turns: int) -> None:
    results, ratios = [], []
    for pair in range(pairs):
        results.append(run_pair(SIDES[::-1] if pair % 2 else SIDES, turns))
        ours, theirs = (results[-1][side] for side in SIDES)
        if ours["parameters"] != theirs["parameters"]:
            sys.exit(f"the models differ: {ours['parameters']} and {theirs['parameters']} weights")
        ratios.append(ours["tokens/s"] / theirs["tokens/s"])
        print(f"pair {pair + 1}: ratio {ratios[-1]:.2f}", file=sys.stderr)

    for side in SIDES:
        medians = (f"{median(r[side][key] for r in results):,.0f} {key}" for key in ours)
        print(f"{side}: {', '.join(medians)}")
    print(f"median ratio {median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="multi30k_tiny")
    parser.add_argument("--pairs", type=int, default=5, help="pairs of fresh processes")
    parser.add_argument("--turns", type=int, default=8, help="timed turns of each process")
    parser.add_argument("--side", choices=SIDES, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        serve(arguments.side, resolve(arguments.config))
    else:
        compare(arguments.pairs, arguments.turns)
