"""A run folder: what is in it, and who may write it. docs/reference/runs.md has the format."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Bool

from locant.config.keys import differences, flatten, freeze
from locant.config.schema import Config
from locant.data.corpus import Pair
from locant.data.dataset import Dataset
from locant.data.hashes import Hashes
from locant.data.huggingface_tokeniser import open_vocabulary, without_special_tokens
from locant.data.parsing import load_trees, tree_lines
from locant.data.trees import Tree
from locant.data.vocabulary import Tokeniser
from locant.errors import InputError
from locant.metrics.metric import References
from locant.metrics.translation import choose_tokeniser, tokeniser_in
from locant.nouns import count_of
from locant.plugins.code import Code
from locant.runs.identity import ScoringIdentity, is_done, recorded_run
from locant.runs.migrations import migrated_record, migrated_settings, training_dtype
from locant.runs.record import FORMAT, RunRecord, Start, read_versioned
from locant.runs.remote import fetched
from locant.system.files import (
    file_hash,
    json_hash,
    local_path,
    read_json,
    read_object,
    read_texts,
    remove,
    write_bytes,
    write_json,
    write_texts,
)
from locant.system.locks import locked
from locant.tasks.registry import describe

_ENDS = ("finished", "diverged", "imported")


def carried_over(config: Config, stored: Config) -> Config:
    """The config with what its folder holds for each key that it leaves open.

    So a run goes on as it began, although a default may have changed since.
    """
    left_open = {*config.unset, *(["model.dtype"] if config.model.dtype == "auto" else [])}
    return freeze(config, {key: stored.value(key) for key in left_open})


def require_unused(folder: Path, kind: str) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, so it cannot hold a {kind}.")
    if folder.exists() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise InputError(f"{folder} holds other files and no {kind}. Choose an empty folder.")


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / ".lock", wait=False) as ours:
        if not ours:
            raise InputError(f"another process is writing {folder}.")
        yield


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = local_path(path)
        self.checkpoints = self.path / "checkpoints"
        self.metrics = self.path / "metrics.jsonl"
        self.events = self.path / "tensorboard"
        self._record = self.path / "run.json"
        self._config = self.path / "config.json"
        self._vocabulary = self.path / "vocabulary.model"
        self._training_hashes = self.path / "training.hashes"
        self._results = self.path / "results.json"

    @classmethod
    def open(cls, path: str | Path) -> Self:
        run = cls(fetched(path))
        if not (run._record.exists() and run._config.exists()):
            in_sweep = (run.path / "sweep.json").exists()
            hint = f" It is a sweep, whose runs are under {run.path / 'runs'}." if in_sweep else ""
            raise InputError(f"{path} is not a run folder.{hint}")
        run.checkpoints = run.source().checkpoints
        return run

    def source(self) -> Self:
        """The run that holds the weights: for a scoring another, and otherwise this one."""
        origin = self.record().scored_from
        return type(self)((self.path / origin["folder"]).resolve()) if origin else self

    def record(self) -> RunRecord:
        try:
            return RunRecord.from_json(migrated_record(read_versioned(self._record, "run")))
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{self._record} is not as locant wrote it ({error!r:.80}).") from None

    @property
    def _outputs(self) -> Path:
        return self.path / describe(self.record().task).outputs_folder

    def config(self) -> Config:
        record, settings = self.record(), flatten(read_object(self._config))
        try:
            return freeze(migrated_settings(settings, record.first_format, record.plugins))
        except InputError as error:
            raise InputError(f"{self._config}: {error}") from None

    def identity(self) -> ScoringIdentity:
        """What the folder's results depend on, or will depend on once it has them."""
        record = self.record()
        if record.identity:
            return ScoringIdentity.from_json(record.identity)
        return self._identity_from(record)

    def _identity_from(self, record: RunRecord) -> ScoringIdentity:
        config = self.config()
        run = recorded_run(record, config)
        if record.scored_from:
            # The scoring's own config stands in for that of a run that is gone or has changed.
            run = replace(run, history=(*run.history, "its run has changed since it was scored"))
            with suppress(InputError, FileNotFoundError):
                if self.source().stamp() == record.scored_from["sha256"]:
                    run = self.source().identity().run
        identity = ScoringIdentity.of(run, config, record.data, record.plugins)
        if record.scoring_dtype or record.first_format == FORMAT:
            return replace(identity, dtype=record.scoring_dtype or identity.dtype)
        settings = {**identity.settings, **self._older_tokeniser(config)}
        return replace(identity, settings=settings, dtype=training_dtype(record, config))

    def _older_tokeniser(self, config: Config) -> dict[str, str]:
        """The BLEU tokeniser of results of formats 1 and 2, if their config now means another."""
        results = self.results() or {}
        for split in results.keys() & self.splits():
            if used := tokeniser_in(results[split].get("signature", "")):
                references = References.of(config, self.references(split))
                if used != choose_tokeniser(references):
                    return {"decode.bleu_tokeniser": used}
        return {}

    def stamp(self) -> str:
        """A hash that changes whenever the run has trained further, or again."""
        return json_hash([self.results(), read_json(self._record)["produced_by"]])

    def vocabulary(self) -> Any:
        """The run's Tokeniser, or None if its task reads no text."""
        content = self.vocabulary_file()
        return open_vocabulary(content) if content else None

    def vocabulary_file(self) -> bytes | None:
        if (expected := self.record().vocabulary_sha256) is None:
            return None
        if file_hash(self._vocabulary) != expected:
            raise InputError(f"{self._vocabulary} is not the vocabulary that the run trained with.")
        return self._vocabulary.read_bytes()

    def training_tokens(self) -> int:
        """The most tokens on either side of a training pair, or in older runs their bound."""
        record = self.record()
        summary = record.imported or record.data["train"]
        return summary.get("longest_tokens") or self.config().data.max_length

    def results(self) -> dict[str, Any] | None:
        if not self._results.exists():
            return None
        results = read_json(self._results)
        if not isinstance(results, dict) or results.get("status") not in _ENDS:
            raise InputError(f"{self._results} does not hold a run's results.")
        return results

    def set_results_aside(self) -> None:
        self._results.replace(self._results.with_suffix(".damaged"))

    def results_for(self, wanted: ScoringIdentity) -> dict[str, Any] | None:
        """The results, if there are any and they are the ones wanted."""
        results = self.results()
        return results if results and is_done(self.identity(), wanted) else None

    def splits(self) -> list[str]:
        return [split for split in self.record().data if split != "train"]

    def pairs(self, split: str) -> list[Pair]:
        sides = self.text(split, "source"), self.text(split, "reference")
        return [Pair(*pair) for pair in zip(*sides, strict=True)]

    def text(self, split: str, side: str) -> list[str]:
        """A stored side of a split, exactly as written: the readers of outside files tidy text."""
        path = self._outputs / f"{split}.{side}.txt"
        lines = read_texts(path)
        if len(lines) != (expected := self.record().data[split]["pairs"]):
            raise InputError(
                f"{path} has {count_of(len(lines), 'lines')}, but was written with {expected}."
            )
        return lines

    def references(self, split: str) -> list[str]:
        """The split's references as its outputs were compared with them."""
        config, lines = self.config(), self.text(split, "reference")
        may_be_imported = self.record().imported or config.train.start_from
        if describe(config).searches and may_be_imported and self._vocabulary.exists():
            return without_special_tokens(self.vocabulary(), lines, config.data.verbatim)
        return lines

    def documents(self, split: str) -> list[str] | None:
        """Each example's document, if the split's files named them."""
        stored = (self._outputs / f"{split}.documents.txt").exists()
        return self.text(split, "documents") if stored else None

    def trees(self, split: str) -> list[Tree]:
        """The trees of a split's sources. Only a run whose scheme needs trees has them."""
        path = self._outputs / f"{split}.trees.jsonl"
        if file_hash(path) != self.record().data[split]["trees"]["sha256"]:
            raise InputError(f"{path} has changed since it was written.")
        return list(load_trees(path))

    def novel(self, split: str) -> Bool[np.ndarray, " examples"] | None:
        """The examples that the split's scores cover, if they leave out those trained on."""
        if "novel" not in self.record().data[split]:
            return None
        return np.array(self.text(split, "novel")) == "1"

    def trained_on(self) -> Hashes | None:
        """The hashes of the training sources. Imports and formats 1 and 2 have none."""
        path = self.source()._training_hashes
        return np.fromfile(path, "<u8") if path.exists() else None

    def dataset(self, splits: Collection[str] = ()) -> Dataset:
        """The run's vocabulary and counts, with its own copies of these held-out splits."""
        summary = {split: dict(counts) for split, counts in self.record().data.items()}
        kept = [split for split in summary if split in splits]
        return Dataset(
            describe(self.record().task).examples,
            self.vocabulary(),
            None,
            {split: self.pairs(split) for split in kept},
            summary,
            {split: self.trees(split) for split in kept if "trees" in summary[split]},
            documents={split: names for split in kept if (names := self.documents(split))},
        )

    def has_trained(self) -> bool:
        """Whether there is anything to lose. A run that failed before step 1 may start afresh."""
        if not self._record.exists():
            require_unused(self.path, "run")
            return False
        self.record()
        logged = self.metrics.exists() and self.metrics.stat().st_size > 0
        return logged or self._results.exists() or any(self.checkpoints.glob("[0-9]*"))

    def has_checkpoint(self) -> bool:
        return self.saved_step() is not None

    def saved_step(self) -> int | None:
        names = (path.name for path in self.checkpoints.glob("*"))
        return max(map(int, filter(str.isdecimal, names)), default=None)

    def create(
        self, config: Config, data: Dataset, plugins: Mapping[str, Code], **entries: Any
    ) -> None:
        if self._record.exists():  # of a run that never trained, and perhaps of another task
            remove(self._outputs)
        self.begin(config.task, data.vocabulary, data=data.summary, plugins=plugins, **entries)
        self._write_data(data)
        self.write_config(config)

    def _write_data(self, data: Dataset) -> None:
        if data.trained_on is not None and not self.record().scored_from:
            write_bytes(self._training_hashes, data.trained_on.astype("<u8").tobytes())
        for split, pairs in data.texts.items():
            if (novel := data.novel(pairs)) is not None:
                self.write_text(split, "novel", map(str, novel.astype(int)))
            self.write_text(split, "source", (pair.source for pair in pairs))
            self.write_text(split, "reference", (pair.target for pair in pairs))
        for split, names in data.documents.items():
            self.write_text(split, "documents", names)
        for split, trees in data.trees.items():
            write_bytes(self._outputs / f"{split}.trees.jsonl", b"".join(tree_lines(trees)))

    def begin(self, task: str, vocabulary: Tokeniser | None, **entries: Any) -> None:
        # run.json goes first: it marks the folder as ours if we are killed before the rest.
        record = RunRecord(task, vocabulary.sha256 if vocabulary else None, **entries)
        write_json(self._record, record.to_json())
        if vocabulary:
            write_bytes(self._vocabulary, vocabulary.model)

    def annotate(self, **changes: Any) -> None:
        """Changes fields of the record, and stores the identity that follows from them."""
        record = replace(self.record(), **changes)
        if self._config.exists():
            record = replace(record, identity=self._identity_from(record).to_json())
        write_json(self._record, record.to_json())

    def write_config(self, config: Config) -> None:
        write_json(self._config, asdict(config))
        self.annotate()

    def reopen(self, config: Config, data: Dataset, start: Start, **changes: Any) -> None:
        """Readies the run for more training. Old results go first, before the config changes."""
        remove(self._results)
        for split in self.splits():
            remove(self._outputs / f"{split}.hypothesis.txt")
        start = replace(start, changed=differences(self.config(), config))
        if self.record().first_format < FORMAT:
            self._write_data(data)
        self.annotate(produced_by=(*self.record().produced_by, start), data=data.summary, **changes)
        self.write_config(config)

    def write_text(self, split: str, side: str, lines: Iterable[str]) -> None:
        self._outputs.mkdir(exist_ok=True)
        write_texts(self._outputs / f"{split}.{side}.txt", lines)

    def write_results(self, results: dict[str, Any]) -> None:
        write_json(self._results, results)
