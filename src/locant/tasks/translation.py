"""Translation as a task for the trainer."""

from collections.abc import Iterator
from dataclasses import replace

from locant.analysis.scores import bleu
from locant.config.schema import Config, ModelConfig
from locant.data.concatenation import CONCATENATED
from locant.data.packing import Batch, Cursor, training_batches
from locant.data.prepare import Prepared, prepare
from locant.data.vocabulary import Vocabulary
from locant.errors import InputError
from locant.layers.basic import product_dtype
from locant.models.transformer import Transformer
from locant.positions.registry import USER_SOURCE_HASHES, parse
from locant.tasks.base import Params, Validation
from locant.tasks.evaluation import EvaluationSet
from locant.tasks.flops import step_flops
from locant.tasks.objective import TranslationObjective
from locant.tasks.translator import Translator, require_within


def check_model(config: Config) -> None:
    """Needs no data, so a misspelt scheme is refused before any is read."""
    parse(config.model.positions)
    model = Transformer(config.model, vocab_size=1)
    model.length_limits()
    if config.data.source_prefix and model.needs_trees():
        raise InputError("data.source_prefix has no place in a sentence's dependency tree.")
    if config.model.attention_kernel == "cudnn" and (why := _why_not_fused(config, model)):
        raise InputError(f"model.attention_kernel=cudnn {why}. Use xla.")


def _why_not_fused(config: Config, model: Transformer) -> str:
    c = config.model
    if schemes := model.unfusable_schemes():
        return f"shows no logits or weights, and the scheme {schemes[0]} needs them"
    if c.attention_dropout:
        return "has no model.attention_dropout"
    if c.dtype == "float32":
        return "needs model.dtype=bfloat16"
    if c.key_width != c.value_width or c.key_width % 8 or c.key_width > 128:
        return "needs keys and values of one width, a multiple of 8 up to 128"
    return "needs an even data.max_length" if config.data.max_length % 2 else ""


def prepare_for(config: Config, vocabulary: Vocabulary | None = None) -> Prepared:
    """The config's data, with trees if its scheme needs them."""
    trees = Transformer(config.model, vocab_size=1).needs_trees()
    return prepare(config.data, vocabulary, trees=trees)


def user_schemes(model: ModelConfig) -> dict[str, str]:
    """A hash of the code of each scheme in use that is not locant's own."""
    texts = model.encoder_positions, model.decoder_positions
    names = {term.name for text in texts for term in parse(text or model.positions)}
    return {name: USER_SOURCE_HASHES[name] for name in sorted(names & USER_SOURCE_HASHES.keys())}


class TranslationTask:
    """Building one checks every sentence against the position scheme's limits."""

    def __init__(self, config: Config, data: Prepared) -> None:
        self.config, self.data = config, data
        model = Transformer(config.model, len(data.vocabulary))
        self.objective = TranslationObjective(model, config.train.label_smoothing)
        self.rows = config.batch_rows

        translator = Translator(model, data.vocabulary, config.decode, config.data.source_prefix)
        for side, sentences, limit in [
            ("source", data.source, translator.source_limit),
            ("target", data.target, translator.target_limit),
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
        self._greedy = Translator(model, data.vocabulary, replace(config.decode, beam=1))

    @property
    def dtype(self) -> str:
        return product_dtype(self.config.model)

    @property
    def step_flops(self) -> int:
        return step_flops(self.config, len(self.data.vocabulary))

    def batches(self, start: Cursor, share: range | None = None) -> Iterator[tuple[Batch, Cursor]]:
        data, length, seed = self.data, self.config.data.max_length, self.config.seed
        return training_batches(data.source, data.target, self.rows, length, seed, start, share)

    def validate(self, params: Params) -> Validation:
        dev = self.held_out["dev"]
        texts = [translation.text for translation in dev.translate(self._greedy, params)]
        dev_bleu, dev_loss = bleu(texts, dev.references, dev.language), dev.loss(params)
        return Validation({"dev_loss": dev_loss, "dev_bleu": dev_bleu}, merit=[dev_bleu, -dev_loss])
