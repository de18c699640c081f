"""Translation as a task for the trainer."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from locant.config.schema import Config, ModelConfig
from locant.data.concatenation import CONCATENATED
from locant.data.lengths import require_within
from locant.data.packing import Batch, Cursor, training_batches
from locant.data.vocabulary import Vocabulary
from locant.decoding.translator import Translator
from locant.layers.target import target_of
from locant.metrics.translation import bleu
from locant.models.architectures import build_model
from locant.models.base import Params
from locant.models.flops import step_flops
from locant.positions.parser import parse
from locant.positions.registry import USER_SOURCE_HASHES
from locant.tasks.base import Validation
from locant.tasks.translation.data import Prepared, prepare
from locant.tasks.translation.evaluation import EvaluationSet
from locant.tasks.translation.objectives import objective_for


def prepare_for(config: Config, vocabulary: Vocabulary | None = None) -> Prepared:
    """The config's data, with trees if its scheme needs them."""
    trees = build_model(config.model, vocab_size=1).needs_trees()
    return prepare(config.data, vocabulary, trees=trees)


def user_schemes(model: ModelConfig) -> dict[str, str]:
    """A hash of the code of each scheme in use that is not locant's own."""
    texts = model.encoder_positions, model.decoder_positions
    names = {term.name for text in texts for term in parse(text or model.positions)}
    return {name: USER_SOURCE_HASHES[name] for name in sorted(names & USER_SOURCE_HASHES.keys())}


class TranslationTask:
    """Building one checks every sentence against the position scheme's limits."""

    unit = "tokens"

    def __init__(self, config: Config, data: Prepared) -> None:
        self.config, self.data = config, data
        model = build_model(config.model, len(data.vocabulary))
        self.objective = objective_for(model, config.train)
        self.rows = config.batch_rows

        translator = Translator(model, data.vocabulary, config.decode, config.data.source_prefix)
        for side, sentences, limit in [
            ("source", data.train[0], translator.source_limit),
            ("target", data.train[1], translator.target_limit),
        ]:
            require_within(limit, sentences.longest, f"the longest {side} of {config.data.train}")
        names = {
            "dev": config.data.dev or "dev",
            "test": config.data.test,
            CONCATENATED: f"{config.data.test}, {CONCATENATED}",
        }
        self.held_out = {
            split: EvaluationSet(
                names[split], pairs, config.data.target_lang, translator, data.trees.get(split, ())
            )
            for split, pairs in data.texts.items()
        }
        greedy = replace(config.decode, beam=1, sample=False)
        self._greedy = Translator(model, data.vocabulary, greedy)

    @property
    def dtype(self) -> str:
        return target_of(self.config.model).dtype

    @property
    def step_flops(self) -> int:
        return step_flops(self.config, len(self.data.vocabulary))

    def batches(self, start: Cursor, share: range | None = None) -> Iterator[tuple[Batch, Cursor]]:
        data, length, seed = self.data, self.config.data.max_length, self.config.seed
        return training_batches(*data.train, self.rows, length, seed, start, share)

    def counted(self, batch: Batch) -> int:
        return int(np.count_nonzero(batch.target.segment))

    def validate(self, params: Params) -> Validation:
        dev = self.held_out["dev"]
        texts = [translation.text for translation in dev.translate(self._greedy, params)]
        dev_bleu, dev_loss = bleu(texts, dev.references, dev.language), dev.loss(params)
        return Validation({"dev_loss": dev_loss, "dev_bleu": dev_bleu}, merit=[dev_bleu, -dev_loss])
