"""Pretraining an encoder to fill in hidden tokens (Devlin et al. 2019)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from locant.config.schema import Config, ModelConfig
from locant.data import documents
from locant.data.corpus import Pair
from locant.data.lengths import require_within
from locant.data.packing import Batch, Cursor, Sentences, training_batches
from locant.data.vocabulary import EOS, Tokeniser
from locant.errors import InputError
from locant.layers.ops.cross_entropy import summed_cross_entropy, token_cross_entropy
from locant.models.base import Params, Tokens
from locant.models.encoder_only import MaskedLanguageModel
from locant.models.flops import one_stack_flops
from locant.tasks.base import Validation
from locant.tasks.kind import Facts, bound, text_weights
from locant.tasks.language_model.task import DocumentKind, perplexity
from locant.tasks.metrics import task_scores
from locant.tasks.next_token import windows
from locant.tasks.token_values import summed, token_values
from locant.tasks.translation.objective import positions_of


@dataclass(frozen=True)
class MaskedTokenObjective:
    model: MaskedLanguageModel
    mask: int
    marks: tuple[int, ...]
    rate: float
    smoothing: float = 0.0

    def init(self, key: PRNGKeyArray) -> Params:
        return text_weights(self.model, key)

    def loss(
        self, params: Params, batch: Batch, key: PRNGKeyArray | None = None, step: Any = 0
    ) -> tuple[Float[Array, ""], Int[Array, ""]]:
        model, tokens = bound(self.model, params, key), jnp.asarray(batch.source.tokens)
        draws = jax.random.key(0) if key is None else jax.random.fold_in(key, 1)
        fed, slots, chosen = self.corrupted(tokens, batch.source.segment > 0, draws)
        encoded = model.encode(fed, positions_of(batch.source))
        hidden, table = _with_bias(model, jnp.take_along_axis(encoded, slots[..., None], axis=1))
        total = summed_cross_entropy(
            hidden.reshape(slots.size, -1),
            table,
            jnp.take_along_axis(tokens, slots, axis=1).ravel(),
            chosen.ravel().astype(jnp.float32),
            self.smoothing,
            model.target.dtype,
        )
        return total, chosen.sum()

    def corrupted(
        self, tokens: Tokens, real: Any, key: PRNGKeyArray
    ) -> tuple[Tokens, Int[Array, "rows most"], Bool[Array, "rows most"]]:
        """Also gives some slots of each row, and which of those are to be predicted.

        Of these, 80% show the mask, 10% a random token, and 10% stay as they are.
        """
        order, fate, other = jax.random.split(key, 3)
        maskable = real & ~jnp.isin(tokens, jnp.array(self.marks))
        most = int(self.wanted(np.array(tokens.shape[1])))
        _, slots = jax.lax.top_k(
            jnp.where(maskable, jax.random.uniform(order, tokens.shape), -1), most
        )
        chosen = jnp.arange(most) < self.wanted(maskable.sum(axis=1, keepdims=True))
        draw = jnp.where(chosen, jax.random.uniform(fate, slots.shape), 1)
        random = jax.random.randint(other, slots.shape, 0, self.model.vocab_size)
        kept = jnp.take_along_axis(tokens, slots, axis=1)
        shown = jnp.where(draw < 0.8, self.mask, jnp.where(draw < 0.9, random, kept))
        return tokens.at[jnp.arange(len(tokens))[:, None], slots].set(shown), slots, chosen

    def wanted(self, maskable: Any) -> Any:
        """The rate's share of a row's tokens, rounded, and at least one of any."""
        return (self.rate * maskable + 0.5).astype(int).clip(maskable > 0)

    def token_values(self, params: Params, batch: Batch) -> Float[Array, "rows length"]:
        """-log P of each target token, when the model reads the source."""
        model = bound(self.model, params)
        encoded = model.encode(batch.source.tokens, positions_of(batch.source))
        dtype = model.target.dtype
        return token_cross_entropy(*_with_bias(model, encoded), batch.target.tokens, dtype)


def _with_bias(model: Any, encoded: Float[Array, "rows slots d_model"]) -> tuple[Array, Array]:
    """The output bias as one more column of the table, which meets a feature that is always 1."""
    hidden = jnp.pad(model.transform(encoded), [(0, 0), (0, 0), (0, 1)], constant_values=1)
    return hidden, jnp.column_stack([model.output_table, model.output_bias])


class MaskedLanguageModelling(DocumentKind):
    unit = "masked tokens"
    objective: MaskedTokenObjective

    def __init__(self, config: Config, vocabulary: Tokeniser, facts: Facts) -> None:
        super().__init__(config, vocabulary, facts)
        require_within(self.length_limit, config.data.max_length, "data.max_length")
        how = config.train.mask_rate, config.train.label_smoothing
        self.objective = MaskedTokenObjective(self.model, vocabulary.mask, vocabulary.marks, *how)

    @staticmethod
    def network(config: ModelConfig, vocab_size: int, facts: Facts) -> MaskedLanguageModel:
        return MaskedLanguageModel(config, vocab_size)

    def arranged(self, train: Sentences) -> Sentences:
        """Windows of text, each between a start and an end mark as in fine-tuning."""
        text = Sentences(
            np.delete(train.tokens, train.offsets[1:] - 1),
            train.offsets - np.arange(train.size + 1),
        )
        offsets = windows(text, self.config.data.max_length - 2).offsets
        edges = np.column_stack([offsets[:-1], offsets[1:]]).ravel()
        marks = np.tile([self.vocabulary.start, EOS], len(offsets) - 1)
        return Sentences(
            np.insert(text.tokens, edges, marks), offsets + 2 * np.arange(len(offsets))
        )

    def held_out(self, name: str, examples: Sequence[Pair]) -> "MaskedSet":
        return MaskedSet(self, name, examples)

    def batches(
        self, train: Sentences, start: Cursor, share: range | None
    ) -> Iterator[tuple[Batch, Cursor]]:
        length, seed = self.config.data.max_length, self.config.seed
        return training_batches(train, train, self.rows, length, seed, start, share)

    def counted(self, batch: Batch) -> int:
        maskable = (batch.source.segment > 0) & ~np.isin(batch.source.tokens, self.vocabulary.marks)
        return int(self.objective.wanted(maskable.sum(axis=1)).sum())

    @property
    def step_flops(self) -> int:
        model, data = self.config.model, self.config.data
        head = self.config.train.mask_rate * model.d_model * (model.d_model + len(self.vocabulary))
        return one_stack_flops(model, model.encoder_layers, self.rows, data.max_length, int(head))


class MaskedSet:
    """The same tokens are hidden for every seed and length, and each of them shows the mask."""

    def __init__(self, kind: MaskedLanguageModelling, name: str, pairs: Sequence[Pair]) -> None:
        self.kind, self.documents = kind, documents.encode(pairs, kind.vocabulary)
        is_text = ~np.isin(self.documents.tokens, kind.vocabulary.marks)
        if not is_text.any():
            raise InputError(f"{name} has no token to hide.")
        order = np.random.RandomState(0).permutation(np.flatnonzero(is_text))
        self.hidden = np.sort(order[: kind.objective.wanted(np.array(len(order)))])
        masked = self.documents.tokens.copy()
        masked[self.hidden] = kind.vocabulary.mask
        self.source = kind.arranged(self.documents._replace(tokens=masked))
        self.target = kind.arranged(self.documents)

    def validate(self, params: Params) -> Validation:
        loss = float(self._nats(params).mean())
        return Validation({"dev_loss": loss, "dev_perplexity": perplexity(loss)}, merit=[-loss])

    def evaluate(self, params: Params) -> tuple[dict[str, Any], list[str]]:
        nats, (counts, totals) = self._nats(params), np.zeros((2, len(self.documents.tokens)))
        counts[self.hidden], totals[self.hidden] = 1, nats
        sums = (summed(x, self.documents).tolist() for x in (counts, totals))
        lines = [f"{count:.0f}\t{total!r}" for count, total in zip(*sums, strict=True)]
        scores = task_scores(
            self.kind.config, lines, [""] * len(lines), self.kind.vocabulary.sha256
        )
        return scores | {"loss": float(nats.mean()), "tokens": len(nats)}, lines

    def _nats(self, params: Params) -> Float[np.ndarray, " hidden"]:
        length = self.kind.config.data.max_length
        nats = token_values(self.kind.objective, params, self.source, self.target, length)
        return nats[self.source.tokens != self.target.tokens]
