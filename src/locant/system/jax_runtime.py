"""How JAX uses the device: its precision, its compilation cache, and running out of memory."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import jax
from jax.experimental.compilation_cache import compilation_cache

from locant.errors import LocantError
from locant.system import hosts
from locant.system.files import cache_root


class Target(NamedTuple):
    """The precision and the platform that a model is compiled for."""

    dtype: str  # of the matrix products

    @property
    def platform(self) -> str:
        """One of "cpu", "gpu" and "tpu". Asking opens the device, so a dry run never does."""
        return jax.default_backend()

    def precision(self) -> AbstractContextManager[Any]:
        """Keeps float32 products in float32: a GPU would round to TF32, and a TPU to bfloat16.

        It goes around the body of a jitted function, so that it covers every scheme and gradient.
        """
        exact = self.dtype == "float32"
        return jax.default_matmul_precision("highest") if exact else nullcontext()


def best_dtype() -> str:
    """The fastest dtype of the device at hand."""
    device = jax.local_devices()[0]
    # GPUs before Ampere (capability 8) only emulate bfloat16.
    is_old_gpu = "cuda" in device.client.platform_version and float(device.compute_capability) < 8
    return "float32" if device.platform == "cpu" or is_old_gpu else "bfloat16"


def keep_compiled_programs() -> None:
    """Turns on JAX's compilation cache, unless the user has set one up."""
    if hosts.count() > 1 and jax.default_backend() == "gpu":
        # Only process 0 fills the cache, and hosts tune a program's kernels together. A host that
        # must compile would wait forever for one that found the program in the cache.
        jax.config.update("jax_enable_compilation_cache", False)
        compilation_cache.reset_cache()
    elif jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_root() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    """Turns running out of memory into an error that gives this advice."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError, MemoryError) as error:
        signs = ("RESOURCE_EXHAUSTED", "Out of memory")
        if isinstance(error, MemoryError) or any(sign in str(error) for sign in signs):
            raise LocantError(f"the device ran out of memory. {advice}") from error
        raise


WEIGHTS_ADVICE = (
    "The weights alone do not fit. Lower model.d_model, model.d_ff, the layers, data.vocab_size or "
    "the options of model.positions. On several devices, set train.parallel=fsdp."
)
TRAINING_ADVICE = (
    "Raise train.accumulation or set model.rematerialise, which do not change the result. Or lower "
    "train.batch_tokens, data.max_length or decode.batch_size, or set model.dtype=bfloat16."
)
DECODING_ADVICE = "Lower --batch-size or --beam."
