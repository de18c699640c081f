"""Peak memory of one training update for each position scheme, against the sinusoid's.

The figure is what XLA allots to the compiled update: weights, Adam's moments, the batch and all
temporary arrays. Nothing is run, so it is the same on every run and needs no such memory.
"""

import argparse

import jax
import numpy as np

from locant.config.schema import ModelConfig, TrainConfig
from locant.data.packing import Batch, Rows
from locant.data.trees.tree import EXTRAS
from locant.models.architectures import Transformer
from locant.positions.registry import SCHEMES
from locant.tasks.translation.objective import TranslationObjective
from locant.training.step import AXIS, State, Update

MODELS = {
    "tiny": {"encoder_layers": 4, "decoder_layers": 4, "d_model": 128, "d_ff": 256, "heads": 4},
    "base": {},
}


def peak_bytes(config: ModelConfig, rows: int, length: int) -> int:
    objective = TranslationObjective(Transformer(config, vocab_size=8000), smoothing=0.1)
    params = jax.eval_shape(objective.init, jax.random.key(0))
    slots = jax.ShapeDtypeStruct((1, rows, length), np.int32)
    source = Rows(slots, slots, slots, dict.fromkeys(EXTRAS, slots))
    whole = jax.P()
    update = jax.shard_map(
        Update.of(objective, TrainConfig()),
        mesh=jax.sharding.Mesh(np.array(jax.devices()[:1]), (AXIS,)),
        in_specs=whole,
        out_specs=whole,
        check_vma=False,
    )
    inputs = State(params, params, params), Batch(source, Rows(slots, slots, slots)), 0, 1, 1e-3
    memory = jax.jit(update, donate_argnums=0).lower(*inputs).compile().memory_analysis()
    shared = memory.alias_size_in_bytes  # the new state overwrites the old
    in_and_out = memory.argument_size_in_bytes + memory.output_size_in_bytes - shared
    return in_and_out + memory.temp_size_in_bytes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("schemes", nargs="*", default=list(SCHEMES), metavar="SCHEME")
    parser.add_argument("--model", choices=MODELS, default="tiny")
    parser.add_argument("--rows", type=int, default=8)
    parser.add_argument("--length", type=int, default=512)
    arguments = parser.parse_args()

    print(f"{arguments.rows} rows of {arguments.length} tokens on {jax.devices()[0].device_kind}")
    peaks = {}
    for scheme in dict.fromkeys(["sinusoidal", *arguments.schemes]):
        config = ModelConfig(positions=scheme, **MODELS[arguments.model])
        peaks[scheme] = peak = peak_bytes(config, arguments.rows, arguments.length)
        print(f"{scheme:<16}{peak / 2**20:8,.0f} MiB{peak / peaks['sinusoidal']:7.2f}", flush=True)
