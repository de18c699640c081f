"""Translating with a translation run, and scoring given translations."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from locant.data.formats.files import read_sentences
from locant.data.formats.sides import Side
from locant.decoding.translator import Translation
from locant.errors import InputError
from locant.inference.restore import LINES_AT_ONCE, RestoredRun, batched, restore_run
from locant.nouns import count_of
from locant.system.jax_runtime import DECODING_ADVICE, memory_advice
from locant.tasks.scoring import pair_losses
from locant.tasks.translation.evaluation import count_flags, warn_of_flags


def translate(
    run: str | Path,
    sentences: Iterable[str] | Path,
    *,
    positions: str | None = None,
    **decode: Any,
) -> list[str]:
    """One translation for each sentence, in order. Unset options come from the run's config.

    A `Path` is read as a file, which for a tree scheme may be CoNLL-U. `positions` is the run's
    scheme with other values for the options that are meant for evaluation. Any `decode` key of the
    config is an option too, such as `beam=1` or `sample=True`.
    """
    if isinstance(sentences, str):
        raise InputError("translate takes a list of sentences, not one string.")
    model = restore_run(run, positions, "translate", **decode)
    name = str(sentences) if isinstance(sentences, Path) else "the input"
    return [each.text for batch in translations(model, sentences, name) for each in batch]


def translations(
    model: RestoredRun,
    sentences: Iterable[str] | Path,
    name: str,
    at_once: int = LINES_AT_ONCE,
    n_best: int = 1,
) -> Iterator[list[Translation]]:
    """Yields the translations of `at_once` sentences at a time. Messages call them `name`."""
    translator = replace(model.task.translator, n_best=n_best)
    advice = f"{DECODING_ADVICE} Or lower --n-best." if n_best > 1 else DECODING_ADVICE
    flags: Counter[str] = Counter()
    for sources, lines in batched(model.task.sources(sentences, name, at_once), at_once):
        ids, extras = zip(*sources, strict=True)
        with memory_advice(advice):
            found = translator.translate(model.params, ids, extras, lines)
        flags += count_flags(found)
        yield found
    warn_of_flags(name, flags)


def forced_scores(
    model: RestoredRun, sentences: Path, name: str, given: Path
) -> list[tuple[float, int]]:
    """Each given translation's log-probability, and its tokens with EOS."""
    task, longest = model.task, model.task.translator.longest
    texts = read_sentences(given, Side("target", model.config.data.target_lang))
    targets = list(task.translator.encode(texts, str(given), task.translator.target_limit))
    sources = list(task.sources(sentences, name, LINES_AT_ONCE))
    if len(sources) != len(targets):
        lines = count_of(len(sources), "lines")
        raise InputError(f"{name} has {lines}, and {given} has {len(targets):,}.")
    ids, extras = [source.ids for source in sources], [source.extras for source in sources]
    for line, pair in enumerate(zip(ids, targets, strict=True), start=1):
        if max(map(len, pair)) > longest:
            raise InputError(f"line {line} is over decode.max_source_length, {longest} tokens.")
    with memory_advice("Split the longest lines."):
        losses = pair_losses(task.objective, model.params, ids, extras, targets)
    return [(-loss, len(target)) for loss, target in zip(losses, targets, strict=True)]
