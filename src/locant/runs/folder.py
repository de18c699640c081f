"""A run folder: what is in it, and who may write it. docs/reference/runs.md has the format."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from locant.config.keys import differences, freeze
from locant.config.load import stored_settings
from locant.config.schema import MAY_CHANGE, SAME_RESULTS, SCORING, Config
from locant.data.corpus import Pair
from locant.data.dataset import Dataset
from locant.data.huggingface_tokeniser import open_vocabulary
from locant.data.parsing import load_trees, tree_lines
from locant.data.trees import Tree
from locant.data.vocabulary import Tokeniser
from locant.errors import InputError
from locant.nouns import count_of
from locant.runs.remote import fetched
from locant.system.files import (
    file_hash,
    local_path,
    read_json,
    read_texts,
    remove,
    write_bytes,
    write_json,
    write_texts,
)
from locant.system.locks import locked
from locant.tasks.registry import describe

FORMAT = 2
_ENDS = ("finished", "diverged", "imported")


def read_manifest(path: Path, kind: str) -> dict[str, Any]:
    """A folder's run.json or sweep.json, if this version of locant can read the folder."""
    manifest = read_json(path)
    if not isinstance(manifest, dict) or not isinstance(manifest.get("format_version"), int):
        raise InputError(f"{path} does not describe a locant {kind}.")
    if manifest["format_version"] > FORMAT:
        raise InputError(
            f"{path.parent} has format version {manifest['format_version']}, and this locant "
            f"reads up to version {FORMAT}. Upgrade locant to open it."
        )
    return manifest


def carried_over(config: Config, stored: Config) -> Config:
    """The config with the dtype that its folder holds, if it leaves the dtype open."""
    is_open = config.model.dtype == "auto"
    return freeze(config, {"model.dtype": stored.model.dtype}) if is_open else config


def require_same_recipe(
    folder: Path, stored: Config, config: Config, free: Collection[str] = MAY_CHANGE
) -> None:
    """Refuses a change to any key but the `free` ones."""
    changes = {
        key: f"{key} was {old!r} and is now {new!r}"
        for key, (old, new) in differences(stored, carried_over(config, stored)).items()
        if key not in free
    }
    if changes:
        remedy = "Choose another --workdir"
        if all(key in SCORING or key.startswith("decode.") for key in changes):
            in_sweep = (folder / "sweep.json").exists()
            how = f"--config.evaluate.{min(changes)}" if in_sweep else "`locant evaluate`"
            remedy += f", or only score its weights anew with {how}"
        raise InputError(
            f"{folder} holds another experiment: {'; '.join(changes.values())}. {remedy}."
        )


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
        self._manifest = self.path / "run.json"
        self._config = self.path / "config.json"
        self._vocabulary = self.path / "vocabulary.model"
        self._results = self.path / "results.json"

    @classmethod
    def open(cls, path: str | Path) -> Self:
        run = cls(fetched(path))
        if not (run._manifest.exists() and run._config.exists()):
            in_sweep = (run.path / "sweep.json").exists()
            hint = f" It is a sweep, whose runs are under {run.path / 'runs'}." if in_sweep else ""
            raise InputError(f"{path} is not a run folder.{hint}")
        run.manifest()
        run.checkpoints = run.source().checkpoints
        return run

    def source(self) -> Self:
        """The run that holds the weights: for a scoring another, and otherwise this one."""
        origin = self.manifest().get("scored_from")
        return type(self)((self.path / origin["folder"]).resolve()) if origin else self

    def manifest(self) -> dict[str, Any]:
        return read_manifest(self._manifest, "run")

    @property
    def _outputs(self) -> Path:
        return self.path / describe(self.manifest()["task"]).outputs_folder

    def config(self) -> Config:
        settings = stored_settings(self.path)
        try:
            return freeze(settings)
        except InputError as error:
            raise InputError(f"{self._config}: {error}") from None

    def vocabulary(self) -> Any:
        """The run's Tokeniser, or None if its task reads no text."""
        content = self.vocabulary_file()
        return open_vocabulary(content) if content else None

    def vocabulary_file(self) -> bytes | None:
        if self.manifest()["vocabulary_sha256"] is None:
            return None
        if file_hash(self._vocabulary) != self.manifest()["vocabulary_sha256"]:
            raise InputError(f"{self._vocabulary} is not the vocabulary that the run trained with.")
        return self._vocabulary.read_bytes()

    def training_tokens(self) -> int:
        """The most tokens on either side of a training pair, or in older runs their bound."""
        manifest = self.manifest()
        summary = manifest.get("imported") or manifest["data"]["train"]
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

    def results_for(self, config: Config) -> dict[str, Any] | None:
        """The results, if training with `config` would only end in them again."""
        if (results := self.results()) is None:
            return None
        stored = self.config()
        changed = differences(stored, carried_over(config, stored)).keys()
        return results if changed <= SAME_RESULTS else None

    def splits(self) -> list[str]:
        return [split for split in self.manifest()["data"] if split != "train"]

    def pairs(self, split: str) -> list[Pair]:
        sides = self.text(split, "source"), self.text(split, "reference")
        return [Pair(*pair) for pair in zip(*sides, strict=True)]

    def text(self, split: str, side: str) -> list[str]:
        """A stored side of a split, exactly as written: the readers of outside files tidy text."""
        path = self._outputs / f"{split}.{side}.txt"
        lines = read_texts(path)
        if len(lines) != (expected := self.manifest()["data"][split]["pairs"]):
            raise InputError(
                f"{path} has {count_of(len(lines), 'lines')}, but was written with {expected}."
            )
        return lines

    def documents(self, split: str) -> list[str] | None:
        """Each example's document, if the split's files named them."""
        stored = (self._outputs / f"{split}.documents.txt").exists()
        return self.text(split, "documents") if stored else None

    def trees(self, split: str) -> list[Tree]:
        """The trees of a split's sources. Only a run whose scheme needs trees has them."""
        path = self._outputs / f"{split}.trees.jsonl"
        if file_hash(path) != self.manifest()["data"][split]["trees"]["sha256"]:
            raise InputError(f"{path} has changed since it was written.")
        return list(load_trees(path))

    def has_trained(self) -> bool:
        """Whether there is anything to lose. A run that failed before step 1 may start afresh."""
        if not self._manifest.exists():
            require_unused(self.path, "run")
            return False
        self.manifest()
        logged = self.metrics.exists() and self.metrics.stat().st_size > 0
        return logged or self._results.exists() or any(self.checkpoints.glob("[0-9]*"))

    def check_checkpoints(self, config: Config) -> None:
        """Refuses to replace a finished run's results by training it again from the start."""
        finished = (self.results() or {}).get("status") == "finished"
        if finished and not self.results_for(config) and not self.has_checkpoint():
            changed = differences(self.config(), carried_over(config, self.config()))
            key = min(changed.keys() - SAME_RESULTS)
            raise InputError(
                f"{self.path} has finished and its checkpoints are gone, so it cannot go on with "
                f"{key}={changed[key][1]}. Restore them, keep {key}={changed[key][0]}, or choose "
                "another --workdir."
            )

    def has_checkpoint(self) -> bool:
        return self.saved_step() is not None

    def saved_step(self) -> int | None:
        names = (path.name for path in self.checkpoints.glob("*"))
        return max(map(int, filter(str.isdecimal, names)), default=None)

    def check_config(self, config: Config) -> None:
        require_same_recipe(self.path, self.config(), config)

    def check_own_schemes(self, now: Collection[str]) -> None:
        """Refuses a swap between a scheme of the user's and its built-in namesake."""
        recorded = self.manifest()["user_schemes"].keys()
        for name in recorded - now:
            raise InputError(
                f"{self.path} was trained with a scheme of your own named {name!r}, and not with "
                "the built-in one. Add --plugin FILE_OR_MODULE."
            )
        for name in now - recorded:
            raise InputError(
                f"{self.path} was trained with the built-in {name!r}, which a scheme of your own "
                "now replaces. Rename yours."
            )

    def check_data(self, data: Dataset, splits: Sequence[str] | None = None) -> None:
        """Refuses other text in these splits, or by default in any."""
        for split in splits or self.manifest()["data"]:
            recorded = self.manifest()["data"][split]
            now = data.summary.get(split, {"pairs": 0, "sha256": ""})
            recounted = recorded["sha256"] != now["sha256"] and recorded["pairs"] != now["pairs"]
            if recounted and self.manifest()["format_version"] == 1:
                raise InputError(
                    f"the text of data.{split} has changed since {self.path} started, or is now "
                    f"read otherwise: it gave {recorded['pairs']:,} examples, and gives "
                    f"{now['pairs']:,}. Older runs counted words at spaces alone, and kept quoted "
                    "headers, lines of tags, end marks and the label -1. If -1 is a class, pass "
                    "--config.data.no_label=''. Else restore the text, or go on from the "
                    f"weights: locant train --config {self.path} --workdir NEW"
                )
            if recorded["sha256"] != now["sha256"]:
                raise InputError(
                    f"the text of data.{split} has changed since {self.path} started. "
                    "Restore it, or choose another --workdir."
                )
            if recorded.get("trees", {}).get("sha256") != now.get("trees", {}).get("sha256"):
                raise InputError(
                    f"the trees of data.{split} have changed since {self.path} started. "
                    "Restore the treebank or the parser, or choose another --workdir."
                )

    def create(self, config: Config, data: Dataset, user_schemes: dict[str, str]) -> None:
        if self._manifest.exists():  # of a run that never trained, and perhaps of another task
            remove(self._outputs)
        self.begin(config.task, data.vocabulary, data=data.summary, user_schemes=user_schemes)
        for split, pairs in data.texts.items():
            self.write_text(split, "source", (pair.source for pair in pairs))
            self.write_text(split, "reference", (pair.target for pair in pairs))
        for split, names in data.documents.items():
            self.write_text(split, "documents", names)
        for split, trees in data.trees.items():
            write_bytes(self._outputs / f"{split}.trees.jsonl", b"".join(tree_lines(trees)))
        self.write_config(config)

    def begin(self, task: str, vocabulary: Tokeniser | None, **entries: Any) -> None:
        # run.json goes first: it marks the folder as ours if we are killed before the rest.
        manifest = {
            "format_version": FORMAT,
            "task": task,
            "vocabulary_sha256": vocabulary.sha256 if vocabulary else None,
            "data": {},
            "user_schemes": {},
            "produced_by": [],
        }
        write_json(self._manifest, manifest | entries)
        if vocabulary:
            write_bytes(self._vocabulary, vocabulary.model)

    def annotate(self, **entries: Any) -> None:
        write_json(self._manifest, self.manifest() | entries)

    def write_config(self, config: Config) -> None:
        write_json(self._config, asdict(config))

    def reopen(self, config: Config, origin: dict[str, Any]) -> None:
        """Readies the run for more training. Old results go first, before the config changes."""
        remove(self._results)
        for split in self.splits():
            remove(self._outputs / f"{split}.hypothesis.txt")
        manifest = self.manifest()
        manifest["produced_by"].append(origin | {"changed": differences(self.config(), config)})
        write_json(self._manifest, manifest)
        self.write_config(config)

    def write_text(self, split: str, side: str, lines: Iterable[str]) -> None:
        self._outputs.mkdir(exist_ok=True)
        write_texts(self._outputs / f"{split}.{side}.txt", lines)

    def write_results(self, results: dict[str, Any]) -> None:
        write_json(self._results, results)
