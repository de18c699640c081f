"""Against exposure bias: in training too, the decoder reads some wrong tokens."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from locant.data.vocabulary import EOS
from locant.layers.stack import Memory
from locant.models.base import Tokens
from locant.models.encoder_decoder import EncoderDecoder
from locant.positions.base import Positions
from locant.positions.microbatch import draw_rows
from locant.tasks.objective import Step
from locant.tasks.translation.objective import shifted


@dataclass(frozen=True)
class ScheduledSampling:
    """Feeds some of a first pass's predictions, with no gradient (Mihaylova and Martins 2019)."""

    share: float
    steps: int  # over which the share rises from 0

    def __call__(
        self,
        model: EncoderDecoder,
        tokens: Tokens,
        positions: Positions,
        memory: Memory,
        key: PRNGKeyArray,
        step: Step,
    ) -> Tokens:
        first_pass = model.log_probs(model.decode(tokens, positions, memory), memory)
        share = self.share * (jnp.minimum(1, step / self.steps) if self.steps else 1)
        replaced = draw_rows(jax.random.bernoulli, key, tokens.shape, p=share)
        return jnp.where(replaced, shifted(first_pass.argmax(axis=-1), positions), tokens)


@dataclass(frozen=True)
class InputNoise:
    """Feeds some pieces drawn evenly from the vocabulary. BOS stays."""

    share: float

    def __call__(
        self,
        model: EncoderDecoder,
        tokens: Tokens,
        positions: Positions,
        memory: Memory,
        key: PRNGKeyArray,
        step: Step,
    ) -> Tokens:
        where, what = jax.random.split(key)
        replaced = draw_rows(jax.random.bernoulli, where, tokens.shape, p=self.share)
        replaced &= positions.index > 0
        noise = draw_rows(
            jax.random.randint, what, tokens.shape, minval=EOS + 1, maxval=model.vocab_size
        )
        return jnp.where(replaced, noise, tokens)
