"""Times the loader on the tokens of CORPUS, repeated into mapped files of WMT14's size."""

import argparse
import tempfile
import time
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.data_scale import CONFIG, PAIRS, SETTINGS
from locant.config.load import resolve
from locant.data.encoding import load_sentences
from locant.data.packing import Cursor, Sentences, training_batches
from locant.tasks.translation.data import prepare


def repeated(sentences: Sentences, folder: Path, side: str) -> Sentences:
    times = -(-PAIRS // sentences.size)
    np.tile(sentences.tokens, times).tofile(folder / f"{side}.tokens")
    lengths = np.tile(np.diff(sentences.offsets), times)
    np.append(0, lengths.cumsum()).tofile(folder / f"{side}.offsets")
    return load_sentences(folder, side)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", metavar="CORPUS", help="English and German, such as Europarl")
    config = resolve(CONFIG, SETTINGS, {"data.train": parser.parse_args().corpus})
    data, rates = prepare(config.data), []
    shape = config.batch_rows, config.data.max_length
    with tempfile.TemporaryDirectory() as name:
        source = repeated(data.train[0], Path(name), "source")
        target = repeated(data.train[1], Path(name), "target")
        for seed in range(5):
            began = time.perf_counter()
            batches = islice(training_batches(source, target, *shape, seed, Cursor()), 200)
            tokens = sum((batch.target.segment > 0).sum() for batch, _ in batches)
            rates.append(tokens / (time.perf_counter() - began))
    print(f"{median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f}) target tokens/s")
