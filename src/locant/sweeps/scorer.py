"""Scores a finished run's weights under other keys, into a folder of its own."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from locant.config.keys import differences
from locant.config.schema import Config
from locant.data.corpus import is_synthetic
from locant.data.dataset import Dataset
from locant.data.hashes import TextHash
from locant.data.lengths import CONCATENATED
from locant.errors import InputError
from locant.inference.trained import check_schemes
from locant.runs.folder import RunFolder, sole_writer
from locant.runs.scoring import begin_scoring
from locant.system.jax_runtime import keep_compiled_programs, memory_advice
from locant.system.terminal import note_once
from locant.tasks.base import Task
from locant.tasks.build import task_class
from locant.tasks.model_checks import check_model
from locant.tasks.registry import describe
from locant.tasks.scheme_records import identify
from locant.training.best import chooses_anew
from locant.training.checkpoints import Checkpoints
from locant.training.devices import for_scoring

_ADVICE = "Lower data.eval_lengths, decode.batch_size or decode.beam."
_NO_TRAINING = {"steps": 0, "stopped_early": False, "target_tokens": 0, "train_seconds": 0.0}
_NO_TRAINING_SET = {"pairs": 0, "dropped": {}, "sha256": "", "synthetic": False}
_CHOOSE_THE_SETS = {"data.test", "data.concatenate"}


def score_run(config: Config, path: Path, weights: str) -> None:
    """Writes the scoring in `path`. A split that the source has scored in this way is copied."""
    keep_compiled_programs()
    began = time.monotonic()
    folder, source = RunFolder(path), RunFolder.open((path / weights).resolve())
    check_schemes(source, source.config())
    task, earlier = scoring_task(config, source), source.results() or {}
    params, steps = Checkpoints(source.checkpoints).model(config)
    params = for_scoring(params, config.train)
    results = _NO_TRAINING | {k: x for k, x in earlier.items() if k not in source.splits()}
    results |= {"status": "finished", "weights": {"kind": config.decode.weights, "steps": steps}}
    alike = differences(source.config(), config).keys() <= _CHOOSE_THE_SETS
    with sole_writer(path), memory_advice(_ADVICE):
        [schemes] = identify([(config, source.vocabulary_file())])
        begin_scoring(folder, weights, config, task.data, schemes)
        for split, held_out in task.held_out.items():
            summary = {key: task.data.summary[split][key] for key in ("sha256", "synthetic")}
            if alike and summary.items() <= earlier.get(split, {}).items():
                scores, outputs = earlier[split], source.text(split, "hypothesis")
            else:
                scores, outputs = held_out.evaluate(params)
            folder.write_text(split, "hypothesis", outputs)
            results[split] = scores | summary
        folder.annotate(scoring_seconds=time.monotonic() - began)
        folder.write_results(results)


def scoring_task(config: Config, source: RunFolder) -> Task:
    """The task with the held-out sets that `config` names, and no training set."""
    check_model(config)
    chooses_anew(source, config)  # or refuses it
    trained, stored = source.config().data, source.splits()
    names = {"dev": config.data.dev or "dev"} if config.data.dev or "dev" in stored else {}
    names |= {"test": config.data.test} if config.data.test else {}
    names |= {CONCATENATED: CONCATENATED} if config.data.concatenate else {}
    if not names:
        raise InputError(f"{source.path} has no test set of its own. Set data.test.")
    stale = {"test", CONCATENATED} if config.data.test != trained.test else set()
    stale |= {CONCATENATED} if config.data.concatenate != trained.concatenate else set()
    new = [split for split in names if split in stale or split not in stored]
    prepared = _prepared(config, source) if new else None
    data = prepared or _stored(config, source, names.keys() - new)
    task = task_class(config)(config, data)
    for split, name in names.items():
        is_at_hand = split in data.texts
        if not is_at_hand and (split == CONCATENATED or "trees" in task.summary):
            raise InputError(f"to score {name}, {source.path} needs the data that it trained on.")
        examples = task.examples(split) if is_at_hand else task.read(name)
        task.held_out[split] = task.held_out_set(name, examples)
        if not is_at_hand:
            data.texts[split] = pairs = list(task.held_out[split].pairs)
            counts = {"pairs": len(pairs), "dropped": {}, "sha256": TextHash(pairs).hex()}
            data.summary[split] = counts | {"synthetic": is_synthetic(name)}
            if task.summary["pairs"]:
                note_once(
                    f"The training data is not at hand, so its overlap with {name} is unknown."
                )
    return task


def _prepared(config: Config, source: RunFolder) -> Dataset | None:
    """The data as training reads it, which counts overlap, if it is still what the run had."""
    recorded = source.manifest()["data"]
    if "imported" not in source.manifest():
        with suppress(InputError, FileNotFoundError):  # a faulty test set is met again later
            data = task_class(config).prepare(config, source.vocabulary())
            if all(data.summary[s]["sha256"] == recorded[s]["sha256"] for s in ("train", "dev")):
                data.summary["train"] = recorded["train"]
                return data
    return None


def _stored(config: Config, source: RunFolder, splits: set[str]) -> Dataset:
    """These splits, from the run's own copies."""
    recorded = source.manifest()["data"]
    kept = [split for split in recorded if split in splits]
    summary: dict[str, Any] = {"train": _NO_TRAINING_SET | recorded.get("train", {})}
    summary |= {split: recorded[split] for split in kept}
    texts = {split: source.pairs(split) for split in kept}
    trees = {split: source.trees(split) for split in kept if "trees" in recorded[split]}
    documents = {split: names for split in kept if (names := source.documents(split))}
    examples, vocabulary = describe(config).examples, source.vocabulary()
    return Dataset(examples, vocabulary, None, texts, summary, trees, documents=documents)
