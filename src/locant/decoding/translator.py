"""Translates sentences in batches, and returns one translation for each, in order."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Int

from locant.config.schema import DecodeConfig
from locant.data.huggingface_tokeniser import eos_ids
from locant.data.lengths import require_within, truncate, truncate_extras
from locant.data.trees import Extras
from locant.data.vocabulary import EOS, UNKNOWN, Vocabulary
from locant.decoding.batching import LengthBatch, length_batches, search_batches
from locant.decoding.non_autoregressive import fill_in_parallel
from locant.decoding.search import (
    Hypotheses,
    LogProbs,
    Parents,
    Requests,
    Stage,
    Step,
    run_search,
    shrinking_stages,
)
from locant.decoding.stepper import ModelStepper, State
from locant.decoding.strategies import search_for
from locant.errors import InputError
from locant.metrics.plain_text import join_subwords
from locant.models.architectures import SequenceToSequence
from locant.models.base import Params
from locant.system.files import as_one_line

# Above about this many multiply-adds in a bucket, decoding in stages saves a CPU more time than
# compiling the stages takes.
_WORTH_STAGES = 4e11
_LONGEST_SENTENCE = 16_384  # in tokens; a longer one is refused unless a limit has been set


class LengthRatio(NamedTuple):
    """Nearly every target of a corpus has at most ratio * source tokens + excess."""

    ratio: float
    excess: int

    @classmethod
    def of(cls, sources: Int[np.ndarray, " pairs"], targets: Int[np.ndarray, " pairs"]) -> Self:
        """The ratio is at least 2 and covers 99% of the pairs. With the excess it covers 99.9%.

        A ratio that covered 99.9% would be set by short or misaligned pairs, and be far too high
        for long sources.
        """
        ratio = max(2, np.quantile(targets / np.maximum(sources, 1), 0.99, method="higher"))
        excess = np.quantile(targets - ratio * sources, 0.999, method="higher")
        return cls(float(ratio), max(0, round(excess)))


_UNKNOWN_DATA = LengthRatio(4.0, 64)  # a wide limit, for weights that were trained elsewhere


class Candidate(NamedTuple):
    text: str
    log_probability: float = 0.0
    score: float = 0.0


class Translation(NamedTuple):
    text: str
    log_probability: float = 0.0
    cut: bool = False  # the output, or one of the candidates, reached its length limit
    shortened: bool = False  # the source was over decode.max_source_length
    empty: bool = False  # the source had text and the output has none
    unknown: bool = False  # the source or the output has text that the vocabulary lacks
    candidates: Sequence[Candidate] = (Candidate(""),)  # the n best, or n samples; `text` is first


def with_output_limit(
    settings: DecodeConfig, trained: Sequence[Any] | None, pretrained: bool
) -> DecodeConfig:
    """Replaces a `max_output_ratio` of -1 by the training data's LengthRatio, if that is known."""
    if settings.max_output_ratio >= 0:
        return settings
    ratio, excess = trained or _UNKNOWN_DATA
    if pretrained:
        ratio, excess = max(ratio, _UNKNOWN_DATA.ratio), max(excess, _UNKNOWN_DATA.excess)
    extra = settings.max_output_extra + excess
    return replace(settings, max_output_ratio=ratio, max_output_extra=extra)


@dataclass
class Translator:
    """Translates sources in batches. It holds no weights, so all of a run's validations use it."""

    model: SequenceToSequence
    vocabulary: Vocabulary
    settings: DecodeConfig
    prefix: str = ""
    remove_bpe: bool = False
    n_best: int = 1

    def __post_init__(self) -> None:
        self.model, self.eos_ids = self.model.unfused(), eos_ids(self.vocabulary)
        self.source_limit, self.target_limit = self.model.length_limits()
        self.longest = self.settings.max_source_length or _LONGEST_SENTENCE

    def encode(
        self, texts: Iterable[str], where: str, limit: int | None, prefix: str = ""
    ) -> Iterator[list[int]]:
        """Each text's ids. `limit` is the most tokens that the position scheme covers."""
        for line, text in enumerate(texts, start=1):
            ids = self.vocabulary.encode(text, prefix)
            self.require_readable(ids, f"{where}, line {line}", limit)
            yield ids

    def require_readable(self, ids: list[int], where: str, limit: int | None) -> None:
        require_within(limit, len(ids), where)
        if len(ids) > self.longest and not self.settings.max_source_length:
            raise InputError(
                f"{where}: {len(ids):,} tokens, and at most {self.longest:,} are read at once. "
                f"Split the line, or if memory allows pass --max-source-length={len(ids)} "
                "(in training, --config.decode.max_source_length)."
            )

    def translate(
        self,
        params: Params,
        sources: Sequence[list[int]],
        extras: Sequence[Extras] = (),
        lines: Sequence[int] = (),
    ) -> list[Translation]:
        """A source's line number seeds its samples. A blank source gets an empty translation."""
        found = self.search(self.stepper(params), self.batches(sources), sources, extras, lines)
        return [
            self._translation(source, found[i]) if i in found else Translation("")
            for i, source in enumerate(sources)
        ]

    def stepper(self, params: Params) -> ModelStepper:
        allowed = (EOS,) if self.vocabulary.is_lossless else (EOS, UNKNOWN)
        banned = tuple(token for token in self.vocabulary.special_ids if token not in allowed)
        return ModelStepper.of(self.model, params, banned, eos_ids=self.eos_ids)

    def batches(self, sources: Sequence[list[int]]) -> list[LengthBatch]:
        lengths = {i: min(len(ids), self.longest) for i, ids in enumerate(sources) if ids != [EOS]}
        return list(length_batches(lengths, self.settings.batch_size, full_length=64))

    def search(
        self,
        stepper: ModelStepper,
        batches: Sequence[LengthBatch],
        sources: Sequence[list[int]],
        extras: Sequence[Extras] = (),
        lines: Sequence[int] = (),
    ) -> dict[int, Hypotheses]:
        """The hypotheses for each source in the batches, by its index."""
        settings, search = self.settings, search_for(self.settings, self.n_best, self.eos_ids)
        read = [truncate(ids, self.longest) for ids in sources]
        limits = [self.output_limit(len(ids)) for ids in read]
        in_bucket = Counter(batch.bucket for batch in self.batches(sources) for _ in batch.indices)

        def translate_batch(stepper: ModelStepper, batch: LengthBatch) -> Hypotheses:
            stages = self.stages(batch, in_bucket[batch.bucket])
            # A bucket that is worth many compilations also gets less padding in the encoder.
            multiple = batch.bucket // 4 if len(stages) > 2 else batch.bucket
            length = -(-len(read[batch.indices[-1]]) // multiple) * multiple
            tokens = np.zeros((batch.size, length), np.int32)
            trees: Extras = defaultdict(lambda: np.zeros_like(tokens))
            for j, i in enumerate(batch.indices):
                end = len(read[i])
                tokens[j, :end] = read[i]
                for name, values in truncate_extras(extras[i] if extras else {}, end).items():
                    trees[name][j, :end] = values
            requests = Requests.of(batch.indices, batch.size, limits, lines)
            if not self.model.left_to_right:
                return fill_in_parallel(stepper, tokens, dict(trees), requests.limits, settings)
            reach = settings.monotonic_window
            steps: Any = MonotonicWindow(stepper, reach) if reach else stepper
            state = steps.read_sources(tokens, dict(trees), batch.bucket, search.beam)
            return run_search(search, steps, state, requests, stages)

        return search_batches(translate_batch, stepper, batches)

    def stages(self, batch: LengthBatch, sentences: int) -> list[Stage]:
        """The shapes in which to decode a batch, given the number of `sentences` in its bucket."""
        config, limit = self.model.config, self.output_limit(batch.bucket)
        layers = config.decoder_layers * (6 * config.d_model + 2 * config.d_ff)
        weights = config.d_model * (self.model.vocab_size + layers)
        work = weights * sentences * batch.bucket * self.settings.beam
        if self.model.target.platform == "cpu" and work > _WORTH_STAGES:
            return shrinking_stages(batch.size, batch.bucket, limit)
        # A long cache slows down every step, so under a wide limit it grows only when needed.
        usual = 2 * batch.bucket + 10
        lengths = [usual, limit] if limit > 2 * usual else [limit]
        return [Stage(batch.size, length) for length in lengths]

    def output_limit(self, source_length: int) -> int:
        settings = self.settings
        limit = int(settings.max_output_ratio * source_length) + settings.max_output_extra
        return min(limit, self.target_limit or limit)

    def _text(self, ids: Any) -> str:
        text = as_one_line(self.vocabulary.decode(ids)).strip()
        return join_subwords(text) if self.remove_bpe else text

    def _translation(self, source: list[int], found: Hypotheses) -> Translation:
        found = Hypotheses(*(x[: self.n_best] for x in found))
        candidates = [
            Candidate(self._text(ids), *map(float, rest))
            for ids, *rest in zip(found.tokens, found.log_probability, found.score, strict=True)
            if np.isfinite(rest).all()
        ]
        return Translation(
            *candidates[0][:2],
            cut=bool(found.cut[np.isfinite(found.score)].any()),
            shortened=len(source) > self.longest,
            empty=not candidates[0].text,
            unknown=UNKNOWN in source or UNKNOWN in found.tokens[0],
            candidates=candidates,
        )


class _Windowed(NamedTuple):
    inner: State
    peak: Int[Array, "batch beam"]


class MonotonicWindow(struct.PyTreeNode):
    """A stepper that only moves forwards through the source (after Chorowski et al. 2015).

    Every head sees the source from the last step's peak to `reach` tokens past it. The peak is that
    of the mean attention of all layers and heads, and starts on the first token.
    """

    stepper: ModelStepper
    reach: int

    def read_sources(self, source: Any, extras: Any, width: int, beam: int) -> _Windowed:
        peak = jnp.zeros((len(source), beam), jnp.int32)
        return _Windowed(self.stepper.read_sources(source, extras, width, beam), peak)

    def step(
        self, state: _Windowed, last: Int[Array, "batch beam"], t: Step
    ) -> tuple[LogProbs, _Windowed]:
        memory: Any = state.inner.memory
        ahead = memory.positions.index[:, None] - state.peak[..., None]
        focus = (ahead >= 0) & (ahead <= self.reach) & (memory.positions.segment > 0)[:, None]
        focused = state.inner._replace(memory=memory.replace(focus=focus))
        log_probs, decoded = self.stepper.decode(focused, last, t)
        peak = jnp.where(focus, decoded.mean_alignment, -1).argmax(axis=-1)
        return log_probs, _Windowed(state.inner._replace(cache=decoded.cache), peak)

    def reorder(self, state: _Windowed, parents: Parents) -> _Windowed:
        peak = jnp.take_along_axis(state.peak, parents, axis=1)
        return _Windowed(self.stepper.reorder(state.inner, parents), peak)

    def grow(self, state: _Windowed, length: int) -> _Windowed:
        return state._replace(inner=self.stepper.grow(state.inner, length))
