"""From sentences to their translations, one for one and in order."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from locant.config.schema import DecodeConfig
from locant.cores import usable_cores
from locant.data.lengths import power_of_two, require_within, shorten, shorten_extras
from locant.data.trees.tree import Extras
from locant.data.vocabulary import EOS, UNKNOWN, Vocabulary
from locant.decoding.search import Hypotheses, Requests
from locant.decoding.stages import Stage, shrinking
from locant.decoding.stepper import ModelStepper
from locant.decoding.writers import Job, Writer, writer_for
from locant.errors import DivergedError
from locant.files import as_one_line
from locant.models.base import Params
from locant.models.encoder_decoder import EncoderDecoder
from locant.terminal import progress_bar

_SHORTEST_BUCKET = 16
_FULL_BATCH_LENGTH = 64
# From about so many multiply-adds in a bucket, stages save a CPU more than they take to compile.
_WORTH_STAGES = 4e11


Input = tuple[list[int], Extras, int]  # the last is its line, from 0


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
    unknown: bool = False  # the source or the output has text that the vocabulary cannot spell
    candidates: Sequence[Candidate] = (Candidate(""),)  # the n best, or n samples; `text` is first


class PlannedBatch(NamedTuple):
    members: list[int]  # shortest first
    bucket: int
    stages: list[Stage]


class Translator:
    def __init__(
        self,
        model: EncoderDecoder,
        vocabulary: Vocabulary,
        settings: DecodeConfig,
        prefix: str = "",
        n_best: int = 1,
    ) -> None:
        self.model = model.unfused()
        self.vocabulary, self.settings = vocabulary, settings
        self.prefix, self.n_best = prefix, n_best
        self.source_limit, self.target_limit = model.length_limits()

    def encode(
        self, texts: Iterable[str], where: str, limit: int | None, prefix: str = ""
    ) -> Iterator[list[int]]:
        """Refuses a sentence longer than `limit`, which a position scheme set."""
        for line, text in enumerate(texts, start=1):
            ids = self.vocabulary.encode(text, prefix)
            require_within(limit, len(ids), f"{where}, line {line}")
            yield ids

    def translate(
        self,
        params: Params,
        sources: Sequence[list[int]],
        extras: Sequence[Extras] = (),
        lines: Sequence[int] = (),
    ) -> list[Translation]:
        count = len(sources)
        inputs = list(zip(sources, extras or [{}] * count, lines or range(count), strict=True))
        batches = self.plan(sources)
        translations, done = [Translation("")] * len(sources), 0
        with progress_bar("Translating", sum(len(batch.members) for batch in batches)) as show:
            results = self.carry_out(self.writer(params), batches, inputs)
            for batch, found in zip(batches, results, strict=True):
                for i, translation in zip(batch.members, found, strict=True):
                    translations[i] = translation
                done += len(batch.members)
                show(done, f"{done:,} sentences")
        return translations

    def writer(self, params: Params) -> Writer:
        stepper = ModelStepper.of(self.model, params, not self.vocabulary.spells_all)
        return writer_for(stepper, self.settings, self.n_best)

    def plan(self, sources: Sequence[list[int]]) -> list[PlannedBatch]:
        batches = list(self._batches(sources))
        sentences = Counter(bucket for bucket, members in batches for _ in members)
        config, on_cpu = self.model.config, jax.default_backend() == "cpu"
        weights = config.d_model * (
            self.model.vocab_size + config.decoder_layers * (6 * config.d_model + 2 * config.d_ff)
        )

        def stages(bucket: int) -> list[Stage]:
            rows, slots = self._rows(bucket, len(sources)), self.output_limit(bucket)
            work = weights * sentences[bucket] * bucket * self.settings.beam
            staged = on_cpu and work > _WORTH_STAGES
            return shrinking(rows, bucket, slots) if staged else [Stage(rows, slots)]

        return [PlannedBatch(members, bucket, stages(bucket)) for bucket, members in batches]

    def carry_out(
        self, writer: Writer, batches: Sequence[PlannedBatch], inputs: Sequence[Input]
    ) -> Iterator[list[Translation]]:
        """A step's small products leave cores idle, so a CPU takes two batches at once."""

        def translate(batch: PlannedBatch) -> list[Translation]:
            return list(self._translate(writer, batch, [inputs[i] for i in batch.members]))

        with ThreadPoolExecutor(
            min(2, len(usable_cores())) if jax.default_backend() == "cpu" else 1
        ) as threads:
            yield from threads.map(translate, batches)

    def output_limit(self, source_length: int) -> int:
        settings = self.settings
        limit = int(settings.max_output_ratio * source_length) + settings.max_output_extra
        return min(limit, self.target_limit or limit)

    def _batches(self, sources: Sequence[list[int]]) -> Iterator[tuple[int, list[int]]]:
        """Longest first, each with its bucket: a power of two, so few shapes are ever compiled."""
        with_text = (i for i, ids in enumerate(sources) if ids != [EOS])
        waiting = sorted(with_text, key=lambda i: len(sources[i]))
        while waiting:
            longest = min(len(sources[waiting[-1]]), self.settings.max_source_length)
            bucket = max(_SHORTEST_BUCKET, power_of_two(longest))
            rows = self._rows(bucket, len(sources))
            yield bucket, waiting[-rows:]
            del waiting[-rows:]

    def _rows(self, bucket: int, sentences: int) -> int:
        """Fewer for long sources, which keeps the cache's size about level."""
        rows = self.settings.batch_size * _FULL_BATCH_LENGTH // max(bucket, _FULL_BATCH_LENGTH)
        return max(1, min(rows, power_of_two(sentences)))

    def _translate(
        self, writer: Writer, batch: PlannedBatch, sources: list[Input]
    ) -> Iterator[Translation]:
        _, bucket, stages = batch
        longest, rows = self.settings.max_source_length, stages[0].sentences
        # Where more programs pay, the encoder too gets shapes closer to its input's.
        grain = bucket // 4 if len(stages) > 1 else bucket
        length = -(-min(len(sources[-1][0]), longest) // grain) * grain
        tokens, requests = (
            np.zeros((rows, length), np.int32),
            Requests(*np.zeros((2, rows), np.int32)),
        )
        extras: Extras = defaultdict(lambda: np.zeros_like(tokens))
        for row, (source, own, line) in enumerate(sources):
            ids = shorten(source, longest)
            tokens[row, : len(ids)] = ids
            requests.limits[row], requests.lines[row] = self.output_limit(len(ids)), line
            for name, values in shorten_extras(own, longest).items():
                extras[name][row, : len(ids)] = values
        found = writer(Job(tokens, dict(extras), requests, bucket, stages))
        for row, (source, *_) in enumerate(sources):
            yield self._translation(source, Hypotheses(*(x[row, : self.n_best] for x in found)))

    def _translation(self, source: list[int], found: Hypotheses) -> Translation:
        if not np.isfinite(found.score[0]):
            raise DivergedError("the model's probabilities are not finite")
        candidates = [
            Candidate(as_one_line(self.vocabulary.decode(ids)).strip(), *map(float, rest))
            for ids, *rest in zip(found.tokens, found.log_probability, found.score, strict=True)
            if np.isfinite(rest).all()
        ]
        return Translation(
            *candidates[0][:2],
            cut=bool(found.cut[np.isfinite(found.score)].any()),
            shortened=len(source) > self.settings.max_source_length,
            empty=not candidates[0].text,
            unknown=UNKNOWN in source or UNKNOWN in found.tokens[0],
            candidates=candidates,
        )
