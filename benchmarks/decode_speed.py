"""Output tokens a second from T5-small: locant beside CTranslate2 and the transformers library.

The whole file is sorted by length and cut into batches, as each of them would do. The turns take
batches from all lengths, and the same for all sides.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.turns import Turn, lead_line, rate, serve, take_turns
from locant.data.formats.text import lines

MODEL, PREFIX, ALPHA = "google-t5/t5-small", "translate English to German: ", 0.6
SIDES = ("locant", "ctranslate2", "transformers")
Batches = list[list[int]]  # of line numbers
Translate = Callable[[Batches], int]  # gives the number of output tokens, with their EOS


def opened(arguments: argparse.Namespace) -> tuple[Any, list[list[int]]]:
    from locant.inference.restore import restore_run

    search = {"beam": arguments.beam}
    search |= {"alpha": ALPHA, "length_penalty": "plain"} if arguments.beam > 1 else {}
    model = restore_run(arguments.folder / "run", batch_size=arguments.batch_size, **search)
    return model, [source.ids for source in model.task.sources(arguments.input, "the input", 4096)]


def locant_side(arguments: argparse.Namespace) -> Translate:
    model, sources = opened(arguments)
    translator, stepper = model.task.translator, model.task.translator.stepper(model.params)
    plan = {tuple(batch.indices): batch for batch in translator.batches(sources)}

    def translate(batches: Batches) -> int:
        planned = [plan[tuple(members)] for members in batches]
        found = translator.search(stepper, planned, sources)
        texts = (translator.vocabulary.decode(best.tokens[0]).strip() for best in found.values())
        return sum(len(translator.vocabulary.encode(text)) for text in texts)

    return translate


def ctranslate2_side(arguments: argparse.Namespace) -> Translate:
    import ctranslate2

    tokenizer, texts = tokenizer_and_texts(arguments)
    converter = ctranslate2.converters.TransformersConverter(MODEL)
    folder = converter.convert(str(arguments.folder / "ctranslate2"))
    threads = len(os.sched_getaffinity(0))
    model = ctranslate2.Translator(str(folder), compute_type="float32", intra_threads=threads)

    def translate(members: list[int]) -> int:
        batch = [tokenizer.convert_ids_to_tokens(tokenizer.encode(texts[i])) for i in members]
        search = {"beam_size": arguments.beam, "length_penalty": ALPHA}
        found = model.translate_batch(batch, max_decoding_length=limit(len(batch[-1])), **search)
        return sum(len(each.hypotheses[0]) + 1 for each in found)

    return lambda batches: sum(map(translate, batches))


def transformers_side(arguments: argparse.Namespace) -> Translate:
    from transformers import T5ForConditionalGeneration

    tokenizer, texts = tokenizer_and_texts(arguments)
    model = T5ForConditionalGeneration.from_pretrained(MODEL).eval()
    beams = {"num_beams": arguments.beam, "length_penalty": ALPHA} if arguments.beam > 1 else {}

    def translate(members: list[int]) -> int:
        batch = tokenizer([texts[i] for i in members], padding=True, return_tensors="pt")
        found = model.generate(**batch, max_new_tokens=limit(batch.input_ids.shape[1]), **beams)
        return sum([*ids, 1].index(1) for ids in found.tolist())  # the start token stands for EOS

    return lambda batches: sum(map(translate, batches))


def tokenizer_and_texts(arguments: argparse.Namespace) -> tuple[Any, list[str]]:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(MODEL), [PREFIX + t for t in lines(arguments.input)]


def limit(source_tokens: int) -> int:
    return 2 * source_tokens + 10


def turns(arguments: argparse.Namespace) -> Iterator[Turn]:
    compiled = []
    if arguments.side == "locant":
        import jax

        jax.monitoring.register_event_duration_secs_listener(
            lambda event, *_, **__: compiled.extend([event] * ("/compile/" in event))
        )
    translate = globals()[f"{arguments.side}_side"](arguments)

    def timed(batches: Batches) -> Turn:
        """A turn that had to compile is taken again, and the difference is listed apart."""
        compiled.clear()
        began = time.perf_counter()
        tokens, seconds = translate(batches), time.perf_counter() - began
        again = timed(batches)["seconds"] if compiled else seconds
        return {"tokens": tokens, "seconds": again, "compiling": seconds - again}

    return map(timed, json.loads((arguments.folder / "turns.json").read_text()))


def compare(arguments: argparse.Namespace) -> None:
    from locant.huggingface.run import import_model

    import_model(MODEL, arguments.folder / "run", {})
    model, sources = opened(arguments)
    plan, count = model.task.translator.batches(sources), arguments.pairs * arguments.batches
    spread = [plan[int((i + 0.5) * len(plan) / count)].indices for i in range(count)]
    chosen = [spread[i : i + arguments.batches] for i in range(0, count, arguments.batches)]
    (arguments.folder / "turns.json").write_text(json.dumps(chosen))

    rounds = take_turns(arguments.sides, arguments.pairs, "--folder", str(arguments.folder))
    for side in arguments.sides:
        own = [each[side] for each in rounds]
        print(
            f"{side}: {median(map(rate, own)):,.0f} tokens/s, "
            f"{sum(turn['tokens'] for turn in own):,} tokens, "
            f"{sum(turn['compiling'] for turn in own):.0f} s compiling, "
            f"{own[-1]['megabytes']:,.0f} peak MB"
        )
    for peer in arguments.sides[1:]:
        print(lead_line(rounds, "locant", peer))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", type=Path, help="English text, such as newstest2014.en")
    parser.add_argument("--beam", type=int, default=4)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--pairs", type=int, default=5, help="turns of each side")
    parser.add_argument("--batches", type=int, default=2, help="in a turn")
    parser.add_argument("--peers", nargs="+", choices=SIDES[1:], default=SIDES[1:])
    parser.add_argument("--side", choices=SIDES, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    given.sides = ["locant", *given.peers]
    if given.side:
        serve(turns(given))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            given.folder = Path(scratch)
            compare(given)
