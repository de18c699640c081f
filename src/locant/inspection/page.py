"""Writes inspection.html for one sentence, with its figures and the attention weights as files."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from locant.inference.trained import TrainedModel
from locant.inspection import figures
from locant.inspection.attention import Recording, by_offset, one_sentence, record
from locant.inspection.example import MOST_TOKENS, Example
from locant.inspection.schemes import probe
from locant.nouns import count_of
from locant.report.drawing import Picture, house_style
from locant.report.page import write_page
from locant.system.files import write_bytes
from locant.tasks.registry import describe

_MAPS = {
    "encoder": ("source", "source", "The encoder's self-attention."),
    "decoder": ("target", "input", "The decoder's self-attention."),
    "cross": ("target", "source", "The decoder's attention over the source."),
}


def write_inspection(trained: TrainedModel, example: Example, folder: Path) -> Path:
    recording, pieces = record(trained.task.model, trained.params, example.texts), example.pieces
    with house_style(piece for row in pieces.values() for piece in row):
        sections = {
            "What the scheme learned": list(_scheme_pictures(trained, recording, example)),
            "Mean attention by offset": list(_offset_pictures(recording)),
            "Attention maps": list(_map_pictures(recording, pieces)),
        }
    pictures = {picture.name: picture for group in sections.values() for picture in group}
    (folder / "figures").mkdir(parents=True, exist_ok=True)
    for picture in pictures.values():
        for name, content in picture.files().items():
            write_bytes(folder / name, content)
    arrays = io.BytesIO()
    np.savez_compressed(arrays, allow_pickle=False, **recording.weights, **pieces)
    write_bytes(folder / "attention.npz", arrays.getvalue())

    model, steps = trained.config.model, ", ".join(map(str, trained.steps))
    write_page(
        folder / "inspection.html",
        title=f"Inside {trained.run.path}",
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
    return folder / "inspection.html"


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
    trained: TrainedModel, recording: Recording, example: Example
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
