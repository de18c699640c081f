"""Writes a run as a folder for the transformers library, or else as plain safetensors."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flax.traverse_util import flatten_dict
from safetensors.numpy import save

from locant.config.combinations import idle_keys
from locant.config.keys import freeze
from locant.config.schema import BOUND_TO_WEIGHTS, Config
from locant.data.huggingface_tokeniser import PublishedVocabulary
from locant.data.vocabulary import EOS, PAD
from locant.errors import InputError
from locant.huggingface.equivalents import in_their_form
from locant.huggingface.families import FAMILIES
from locant.huggingface.family import Family
from locant.huggingface.settings import TheirSettings, with_room_for_a_row
from locant.huggingface.tokenizer_files import tokenizer_files
from locant.huggingface.weight_map import MisfitError, Tensors, their_tensors
from locant.positions.parser import parse
from locant.runs.folder import RunFolder
from locant.system.files import local_path, write_bytes, write_json
from locant.system.terminal import warn
from locant.tasks.registry import describe
from locant.training.checkpoints import Checkpoints

# Keys whose 0 stands for another size, with the property that gives it.
_SIZES = {"d_k": "key_width", "d_v": "value_width", "key_value_heads": "shared_heads"}


class Exported(NamedTuple):
    family: str  # empty if transformers cannot load the folder
    why_not: str


class _Folder(NamedTuple):
    settings: dict[str, Any]
    weights_file: str
    tensors: Tensors
    other_files: dict[str, bytes]


def export_run(path: str | Path, output: str | Path, weights: str | None = None) -> Exported:
    """Exports the weights that the run decodes with, or those that `weights` names."""
    run, output = RunFolder.open(path), local_path(output)
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(f"{output} already exists. Choose a new or an empty folder as --output.")
    config = freeze(run.config(), {"decode.weights": weights} if weights else {})
    params, _ = Checkpoints(run.checkpoints).model(config)
    flat = {name: np.asarray(x) for name, x in flatten_dict(params, sep="/").items()}
    try:
        family, folder = _for_transformers(run, config, flat)
        exported = Exported(family.name, "")
    except MisfitError as misfit:
        vocabulary = run.vocabulary()
        files = {"vocabulary.model": vocabulary.model} if vocabulary else {}
        if labels := _labels(run):
            files["labels.json"] = json.dumps(labels).encode()
        folder = _Folder(asdict(config), "weights.safetensors", flat, files)
        exported = Exported("", str(misfit))

    output.mkdir(parents=True, exist_ok=True)
    tensors = {name: np.ascontiguousarray(x) for name, x in folder.tensors.items()}
    stored = save(tensors, metadata={"format": "pt"} if exported.family else None)
    for name, content in (folder.other_files | {folder.weights_file: stored}).items():
        write_bytes(output / name, content)
    write_json(output / "config.json", folder.settings)  # last, so that half a folder never loads
    return exported


def _for_transformers(run: RunFolder, config: Config, weights: Tensors) -> tuple[Family, _Folder]:
    families = [family for family in FAMILIES.values() if config.task in family.tasks]
    if not families:
        raise MisfitError(f"locant knows none of its families for task={config.task}")
    if describe(config).has("decoder_only"):
        config, weights = in_their_form(config, weights)
    longest, labels, vocabulary = run.training_tokens(), _labels(run), run.vocabulary()
    family = _fitting(families, config, longest)

    files, order = tokenizer_files(vocabulary, family.template)
    if family.name == "Qwen2" and not isinstance(vocabulary, PublishedVocabulary):
        warn(
            "AutoTokenizer splits text in Qwen's way for every Qwen2, which is wrong for this "
            "vocabulary. Load it with PreTrainedTokenizerFast.from_pretrained."
        )
    start, end = int(order[vocabulary.start]), int(order[EOS])
    settings = family.their_settings(config, longest) | {
        "model_type": family.model_type,
        "vocab_size": len(order),
        "tie_word_embeddings": config.model.tie_embeddings,
        "bos_token_id": start,
        "eos_token_id": end,
    }
    if describe(config).has("encoder_decoder"):
        padding = start if "spiece.model" in files else PAD  # T5 starts with its padding
        settings |= {"decoder_start_token_id": start, "pad_token_id": padding}
    if labels is not None:
        settings["id2label"] = dict(enumerate(labels or ["LABEL_0"]))
    tensors = their_tensors(family.weight_map(config, order), weights)
    return family, _Folder(settings, "model.safetensors", tensors, files)


def _labels(run: RunFolder) -> list[str] | None:
    return run.manifest()["data"].get("train", {}).get("labels")


def _fitting(families: list[Family], config: Config, longest: int) -> Family:
    needs, refusal = {}, ""
    for family in families:
        try:
            needs[family] = _differences(family, config, longest)
        except InputError as error:  # the family cannot even describe the model
            refusal = f"as a {family.name}, {str(error).rstrip('.')}"
    if not needs:
        raise MisfitError(refusal)
    nearest = min(needs, key=lambda family: len(needs[family]))
    if needs[nearest]:
        raise MisfitError(f"the nearest family, {nearest.name}, needs {', '.join(needs[nearest])}")
    return nearest


def _differences(family: Family, config: Config, longest: int) -> list[str]:
    """The settings that would change on the way to the family's config.json and back."""
    written = TheirSettings("this model", family.their_settings(config, longest))
    back = freeze(with_room_for_a_row(family.our_settings(written))).model
    ours, changed = config.model, []
    for key in sorted(BOUND_TO_WEIGHTS - idle_keys(config) - {"model.tie_embeddings"}):
        section, _, name = key.partition(".")
        name = _SIZES.get(name, name)
        if section == "model" and getattr(ours, name) != getattr(back, name):
            changed.append(f"{key}={getattr(back, name)}")
    for role in (*describe(config).stacks, "cross"):
        if _meaning(ours.schemes[role]) != _meaning(back.schemes[role]):
            changed.append(f"model.{ours.scheme_keys[role]}={back.schemes[role]}")
    return list(dict.fromkeys(changed))


def _meaning(scheme: str) -> list[Any]:
    """A scheme without its spelling."""
    return [(x.name, all(x.pattern), json.loads(json.dumps(x.settings))) for x in parse(scheme)]
