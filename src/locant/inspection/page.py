"""Writes inspection.html for one sentence, with its figures and the attention weights as files."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from locant.data.formats.text import lines
from locant.errors import InputError
from locant.inference.restore import RestoredRun
from locant.inspection import figures
from locant.inspection.probing import Recording, by_offset, one_sentence, probe, record
from locant.nouns import count_of
from locant.report.formats import one_line
from locant.report.rendering import Picture, house_style, render_page
from locant.system.output_folder import write_outputs
from locant.system.terminal import warn
from locant.tasks.base import StackInput
from locant.tasks.registry import describe

MOST_TOKENS = 256


class Example(NamedTuple):
    texts: list[StackInput]
    pieces: dict[str, list[str]]  # of the `input`, and for a translator its `source` and `target`
    facts: dict[str, str]


def example_of(trained: RestoredRun, given: str | Path, target: str | None) -> Example:
    """The text, or a file's first. With no `target`, a translator gets its own translation."""
    if (architecture := trained.config.model.architecture) != "transformer":
        raise InputError(
            f"inspect draws a left-to-right Transformer, and this is architecture={architecture}."
        )
    build = _with_translation if describe(trained.config).has("sentence_pairs") else _alone
    return build(trained, given, target)


def _alone(trained: RestoredRun, given: str | Path, target: str | None) -> Example:
    text = given if isinstance(given, str) else next(lines(given), "")
    ids = trained.task.input_ids(text) if text.strip() else []
    if target is not None:
        if "decoder" not in describe(trained.config).stacks:
            raise InputError("--target is for a model that writes text, and this is an encoder.")
        ids = ids and ids + trained.vocabulary.encode(target)[:-1]
    if not 0 < len(ids) <= MOST_TOKENS:
        raise InputError(f"the text must have 1 to {MOST_TOKENS} tokens to be drawn, with marks.")
    facts = {"text": text} | ({} if target is None else {"given target": target})
    return Example(trained.task.stack_inputs(ids), _pieces(trained, input=ids), facts)


def _with_translation(trained: RestoredRun, given: str | Path, target: str | None) -> Example:
    translator, vocabulary = trained.task.translator, trained.vocabulary
    sentences, name = ([given], "--text") if isinstance(given, str) else (given, str(given))
    if (source := next(trained.task.sources(sentences, name, at_once=1), None)) is None:
        raise InputError("the input holds no sentence.")
    if not 1 < len(source.ids) <= MOST_TOKENS:
        raise InputError(f"the text must have 1 to {MOST_TOKENS - 1} tokens to be drawn.")
    text = target
    if text is None:
        text = translator.translate(trained.params, [source.ids], [source.extras])[0].text
    ids, limit = vocabulary.encode(text), min(translator.target_limit or MOST_TOKENS, MOST_TOKENS)
    if len(ids) > limit:
        warn(f"the target has {len(ids)} tokens, and only the first {limit} are drawn.")
        del ids[limit:]
    if trained.config.decode.monotonic_window:
        warn("the maps show attention as in training, without decode.monotonic_window.")
    fed = [vocabulary.bos_id, *ids[:-1]]
    facts = {"source": vocabulary.decode(source.ids)}
    facts["translation" if target is None else "given target"] = text
    pieces = _pieces(trained, source=source.ids, target=ids, input=fed)
    return Example([source, (fed, {})], pieces, facts)


def _pieces(trained: RestoredRun, **sides: list[int]) -> dict[str, list[str]]:
    pieces = trained.vocabulary.pieces
    return {side: list(map(one_line, pieces(ids))) for side, ids in sides.items()}


_MAPS = {
    "encoder": ("source", "source", "The encoder's self-attention."),
    "decoder": ("target", "input", "The decoder's self-attention."),
    "cross": ("target", "source", "The decoder's attention over the source."),
}


def write_inspection(trained: RestoredRun, example: Example, folder: Path) -> Path:
    recording, pieces = record(trained.task.model, trained.params, example.texts), example.pieces
    with house_style(piece for row in pieces.values() for piece in row):
        sections = {
            "What the scheme learned": list(_scheme_pictures(trained, recording, example)),
            "Mean attention by offset": list(_offset_pictures(recording)),
            "Attention maps": list(_map_pictures(recording, pieces)),
        }
    pictures = {picture.name: picture for group in sections.values() for picture in group}
    files = {name: x for picture in pictures.values() for name, x in picture.files().items()}
    arrays = io.BytesIO()
    np.savez_compressed(arrays, allow_pickle=False, **recording.weights, **pieces)
    files["attention.npz"] = arrays.getvalue()

    model, steps = trained.config.model, ", ".join(map(str, trained.steps))
    files["inspection.html"] = render_page(
        "inspection.html",
        title=f"Inside {trained.run.path.resolve().name}",
        facts={
            **example.facts,
            **{role: model.schemes[role] for role in model.schemes if role in recording.weights},
            "weights": f"{trained.config.decode.weights}, step {steps}",
        },
        sections={
            heading: [picture.name for picture in group] for heading, group in sections.items()
        },
        pictures=pictures,
    )
    return write_outputs(folder, "inspect", files)["inspection.html"]


def _map_pictures(recording: Recording, pieces: dict[str, list[str]]) -> Iterator[Picture]:
    for kind in (kind for kind in _MAPS if kind in recording.weights):
        *sides, caption = _MAPS[kind]
        row = "being predicted" if sides[0] == "target" and "target" in pieces else "that attends"
        queries, keys = (pieces.get(side, pieces["input"]) for side in sides)
        figure = figures.token_maps(recording.weights[kind], queries, keys, "weight")
        yield Picture.of(f"{kind}_attention", f"{caption} A row is the token {row}.", figure)


def _offset_pictures(recording: Recording) -> Iterator[Picture]:
    for stack in sorted(recording.typical, reverse=True):
        offsets, shares = by_offset(recording.weights[stack])
        visible = np.s_[: offsets.index(0) + 1 if stack == "decoder" else None]
        figure = figures.shares_by_offset(offsets[visible], shares[..., visible])
        caption = f"The {stack}, on this sentence. Each row is a head."
        yield Picture.of(f"{stack}_offsets", caption, figure)


def _scheme_pictures(
    trained: RestoredRun, recording: Recording, example: Example
) -> Iterator[Picture]:
    model, longest = trained.task.model, trained.run.training_tokens()
    tokens = example.pieces.get("source", example.pieces["input"])
    sentence = one_sentence(len(tokens), example.texts[0][1])
    limit_note = f" The straight lines mark the training limit, {count_of(longest, 'tokens')}."
    schemes = trained.task.checked_schemes(trained.config)
    for stack, scheme in zip(describe(trained.config).stacks, schemes, strict=False):
        length = min(2 * longest, scheme.length_limit() or MOST_TOKENS, MOST_TOKENS)
        for term in probe(model, trained.params, stack, recording.typical[stack], length, sentence):
            name, who = f"{stack}_{term.name}", f"The {stack}'s {term.name}"
            if term.similarity is not None:
                caption = f"{who}: how alike its position vectors are."
                yield Picture.of(
                    f"{name}_similarity",
                    caption + limit_note * (not term.on_tree and longest < length),
                    figures.similarity(term.similarity, tokens if term.on_tree else None, longest),
                )
            if term.bias is not None:
                caption = f"{who}: what it adds to the logit of this sentence's mean query and key."
                if term.on_tree:
                    figure = figures.token_maps(term.bias, tokens, tokens, "logit", signed=True)
                else:
                    figure = figures.bias_by_offset(term.bias, stack == "decoder", longest)
                    caption += limit_note * (stack == "decoder" and longest < length - 1)
                yield Picture.of(f"{name}_bias", caption, figure)
