"""On one GPU: checks the fused kernel, then times base beside PyTorch, and each scheme's cost."""

import argparse
import os
import subprocess
import sys

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the benchmarks below need the memory

import jax
import numpy as np
import optax

from locant.config.load import resolve
from locant.data.packing import Cursor
from locant.tasks.translation.data import prepare
from locant.tasks.translation.task import Translation

CONFIG = "wmt14_en_de_base"
FUSED = "model.attention_kernel=cudnn"
SCHEMES = [f"model.positions={name}" for name in ("shaw", "rotary", "t5", "alibi")]
# bfloat16 alone moves a gradient by a percent or so. The kernel may at most double that.
ALLOWED = 2


def check_fused(settings: dict[str, object], scheme: str) -> bool:
    """Measures the fused and the plain path, both in bfloat16, against the plain one in float32."""
    small = {"train.batch_tokens": 2048, "model.dropout": 0.0, "model.positions": scheme}
    data = prepare(resolve(CONFIG, settings).data)

    def loss_and_gradient(dtype: str, kernel: str) -> tuple[float, object]:
        path = {"model.dtype": dtype, "model.attention_kernel": kernel}
        task = Translation(resolve(CONFIG, settings, small, path), data)
        task.load()
        params, (batch, _) = task.objective.init(jax.random.key(0)), next(task.batches(Cursor()))
        derive = jax.jit(jax.value_and_grad(task.objective.loss, has_aux=True))
        (loss, _), gradient = derive(params, batch)
        return float(loss), gradient

    with jax.default_matmul_precision("highest"):
        loss, gradient = loss_and_gradient("float32", "xla")
    errors = {}
    for kernel in ("xla", "cudnn"):
        own_loss, own = loss_and_gradient("bfloat16", kernel)
        apart = optax.tree.norm(optax.tree.sub(own, gradient)) / optax.tree.norm(gradient)
        errors[kernel] = np.array([abs(own_loss / loss - 1), apart])
        print(f"{scheme}, {kernel}: relative errors of loss and gradient {errors[kernel]}")
    return bool((errors["cudnn"] <= np.maximum(ALLOWED * errors["xla"], 1e-3)).all())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="English and German training text, such as Europarl")
    settings = {"data.train": parser.parse_args().corpus, "data.dev": "", "data.test": ""}
    if jax.default_backend() != "gpu":
        sys.exit("JAX sees no GPU")
    print(jax.devices()[0].device_kind)
    right = [check_fused(settings, scheme) for scheme in ("sinusoidal", "rotary", "t5")]
    print("The fused kernel", "agrees." if all(right) else "DOES NOT AGREE.", flush=True)

    flags = ["--config", CONFIG, "--steps", "20", "--set", *map("=".join, settings.items())]
    # Few at a time, since each side holds its own model on the card.
    for sides in [["torch-compiled", "products"], [FUSED], *([scheme] for scheme in SCHEMES)]:
        command = ["-m", "benchmarks.train_speed", *flags, "--sides", "locant", *sides]
        subprocess.run([sys.executable, *command], check=True)
    sys.exit(not all(right))


if __name__ == "__main__":
    main()
