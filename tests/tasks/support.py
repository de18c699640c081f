"""Small configs of each task but translation, and tasks with random weights."""

import json

import jax
import numpy as np

import locant
from locant.config.keys import freeze
from locant.data.corpus import Pair
from locant.data.dataset import Dataset
from locant.data.packing import Cursor
from locant.data.vocabulary import BOS, EOS
from locant.tasks.build import task_class
from locant.tasks.images import task as images
from tests.support.models import SMALL, VOCAB, randomised

MODEL = {"encoder_layers": 1, "decoder_layers": 2, "d_model": 16, "d_ff": 32, "heads": 2}
TRAIN = {"steps": 6, "batch_tokens": 128, "learning_rate": 0.01, "warmup_steps": 2}
TOY = {"train": "toy:dev", "dev": "toy:dev", "vocab_size": 500, "max_length": 32}
TASKS = {
    "language_model": {"model.attention_layers": "LM", "model.local_block": 4},
    "summarisation": {"data.summary_length": 6, "decode.beam": 2},
    "masked_lm": {},
    "classification": {},
    "completion": {"data.vocabulary": "word", "data.max_length": 64, "decode.beam": 1},
    "images": {"data.train": "digits:dev", "data.dev": "digits:dev"},
}
DOCUMENTS = [list(range(4, 23)), [9], [5, 6, 7, 8, 9, 10, 11]]


def config_of(task, **changes):
    base = {"task": task, "model": MODEL, "train": TRAIN, "data": TOY}
    return freeze(base, TASKS[task], {key.replace("__", "."): x for key, x in changes.items()})


def held_out_digits():
    """The dev images of the release's stored run."""
    return images.prepare(config_of("images", data__dev="").data).train["dev"].pixels


class Numbers:
    """A vocabulary for texts that spell out their ids."""

    bos_id, mask_id, special_ids, sha256 = BOS, 1, (0, 1, BOS, EOS), "numbers"
    is_lossless = False

    def __len__(self):
        return VOCAB

    def encode(self, text):
        return [*map(int, text.split()), EOS]

    def encode_all(self, texts):
        return list(map(self.encode, texts))

    def decode(self, ids):
        return " ".join(str(token) for token in ids if token not in self.special_ids)


def random_task(name, summary=None, train=None, **settings):
    flat = {key.replace("__", "."): value for key, value in settings.items()}
    base = {"data.max_length": 8, "train.batch_tokens": 32, "train.label_smoothing": 0}
    config = freeze({"task": name, "model": SMALL}, base, flat)
    data = Dataset("examples", Numbers(), train, {}, {"train": summary or {}})
    task = task_class(config)(config, data)
    return task, randomised(jax.eval_shape(task.objective.init, jax.random.key(0)))


def first_batch(task):
    task.load()
    return next(task.batches(Cursor()))[0]


def alone(task, params, ids):
    """The model's outputs for one text in a row of its own."""
    real = np.arange(16)[None] < len(ids)
    tokens = np.pad(ids, (0, 16 - len(ids)))[None]
    return np.asarray(apply(task.model, params, tokens, locant.Positions.unpacked(real)))[
        0, : len(ids)
    ]


apply = jax.jit(lambda model, params, *x: model.apply({"params": params}, *x), static_argnums=0)


def nats(logits, wanted):
    return -np.asarray(jax.nn.log_softmax(logits))[np.arange(len(wanted)), wanted]


def stored(*documents):
    return [Pair(json.dumps(" ".join(map(str, ids))), "") for ids in documents]
