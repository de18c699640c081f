"""Writes inspection.html for one sentence, with its figures and the attention weights as files."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from locant.data.vocabulary import BOS
from locant.errors import InputError
from locant.files import write_bytes
from locant.inference.trained import TrainedModel
from locant.inspection import figures
from locant.inspection.attention import Recording, by_offset, one_sentence, record
from locant.inspection.schemes import probe
from locant.nouns import count_of
from locant.report.drawing import Picture, house_style
from locant.report.formats import one_line
from locant.report.page import write_page
from locant.tasks.translation.task import Source
from locant.terminal import warn

_MOST_TOKENS = 256
_MAPS = {
    "encoder": ("source", "source", "The encoder's self-attention."),
    "decoder": ("target", "input", "The decoder's self-attention."),
    "cross": ("target", "source", "The decoder's attention over the source."),
}
Pieces = dict[str, list[str]]  # of the source, the target, and the decoder's shifted input


def write_inspection(
    trained: TrainedModel, source: Source, target: str | None, folder: Path
) -> Path:
    """With no `target`, the decoder is given the model's own translation."""
    translator, vocabulary = trained.task.translator, trained.task.translator.vocabulary
    if (architecture := trained.config.model.architecture) != "transformer":
        raise InputError(
            f"inspect draws a left-to-right Transformer, and this is architecture={architecture}."
        )
    if not 1 < len(source.ids) <= _MOST_TOKENS:
        raise InputError(f"the text must have 1 to {_MOST_TOKENS - 1} tokens to be drawn.")
    text = target
    if text is None:
        text = translator.translate(trained.params, [source.ids], [source.extras])[0].text
    ids, limit = vocabulary.encode(text), min(translator.target_limit or _MOST_TOKENS, _MOST_TOKENS)
    if len(ids) > limit:
        warn(f"the target has {len(ids)} tokens, and only the first {limit} are drawn.")
        del ids[limit:]
    if trained.config.decode.monotonic_window:
        warn("the maps show attention as in training, without decode.monotonic_window.")
    recording = record(translator.model, trained.params, source, ids)
    sides = {"source": source.ids, "target": ids, "input": [BOS, *ids[:-1]]}
    pieces = {side: list(map(one_line, vocabulary.pieces(row))) for side, row in sides.items()}

    with house_style(piece for row in pieces.values() for piece in row):
        sections = {
            "What the scheme learned": list(_scheme_pictures(trained, recording, source, pieces)),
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
            "source": vocabulary.decode(source.ids),
            "translation" if target is None else "given target": text,
            **model.schemes,
            "weights": f"{trained.config.decode.weights}, step {steps}",
        },
        sections={
            heading: [picture.name for picture in group] for heading, group in sections.items()
        },
        pictures=pictures,
    )
    return folder / "inspection.html"


def _map_pictures(recording: Recording, pieces: Pieces) -> Iterator[Picture]:
    for kind, (queries, keys, caption) in _MAPS.items():
        row = "token that attends" if kind == "encoder" else "token being predicted"
        figure = figures.token_maps(
            recording.weights[kind], pieces[queries], pieces[keys], "weight"
        )
        yield Picture.of(f"{kind}_attention", f"{caption} A row is the {row}.", figure)


def _offset_pictures(recording: Recording) -> Iterator[Picture]:
    for stack in ("encoder", "decoder"):
        offsets, shares = by_offset(recording.weights[stack])
        visible = np.s_[: offsets.index(0) + 1 if stack == "decoder" else None]
        figure = figures.shares_by_offset(offsets[visible], shares[..., visible])
        caption = f"The {stack}, on this sentence. Each row is a head."
        yield Picture.of(f"{stack}_offsets", caption, figure)


def _scheme_pictures(
    trained: TrainedModel, recording: Recording, source: Source, pieces: Pieces
) -> Iterator[Picture]:
    model, longest = trained.task.translator.model, trained.run.training_tokens()
    sentence, tokens = one_sentence(len(source.ids), source.extras), pieces["source"]
    limit_note = f" The straight lines mark the training limit, {count_of(longest, 'tokens')}."
    for stack, limit in zip(("encoder", "decoder"), model.length_limits(), strict=True):
        length = min(2 * longest, limit or _MOST_TOKENS, _MOST_TOKENS)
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
