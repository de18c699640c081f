"""Lets TFDS download and prepare a dataset without TensorFlow.

It replaces private names in TFDS, whose version is therefore pinned.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from locant.errors import InputError
from locant.system.files import cache_root, data_root
from locant.system.locks import locked

_OPEN_FILES = 4096  # a split over 1,000 MiB is shuffled through 1,000 files


def open_builder(name: str) -> Any:
    tfds = load_tfds()
    folder = os.environ.get("TFDS_DATA_DIR") or str(data_root() / "tfds")
    try:
        return tfds.builder(name, data_dir=folder)
    except (tfds.core.DatasetNotFoundError, ValueError) as error:
        cause = str(error).partition("Available datasets")[0]  # there are hundreds
        raise InputError(f"TFDS cannot open {name!r}: {' '.join(cause.split())[:400]}") from None


def prepare(builder: Any, name: str) -> None:
    """Downloads and builds the dataset, unless it is there in whichever file format."""
    if builder.is_prepared():
        return
    tfds, manual = load_tfds(), Path(builder.data_dir_root) / "downloads" / "manual"
    config = tfds.download.DownloadConfig(manual_dir=manual, try_download_gcs=False)
    cache_root().mkdir(parents=True, exist_ok=True)
    _allow_open_files()
    with (
        locked(cache_root() / "tfds.lock"),
        redirect_stdout(sys.stderr),
        _without_tensorflow(builder),
        _track_downloads(builder, manual) as wanted,
    ):
        if builder.is_prepared():  # by another process, while this one waited
            builder.info.read_from_directory(builder.data_dir)
            return
        try:
            # TFRecord needs TensorFlow, and TFDS installs ArrayRecord on Linux alone.
            builder.download_and_prepare(download_config=config, file_format="parquet")
        except Exception as error:  # each dataset's script fails in its own way
            cause = " ".join(str(error).split("To debug")[0].split())[:400].rstrip(".")
            paths = {url: _manual_path(builder, url, manual) for url in wanted | _wmt_urls(builder)}
            files = [f"\n  {url}  as  {path}" for url, path in paths.items() if not path.exists()]
            advice = f" Try again, or save these:{''.join(sorted(files))}" if wanted else ""
            raise InputError(f"TFDS could not prepare {name}: {cause}.{advice}") from None


def load_tfds() -> Any:
    os.environ.setdefault("NO_GCE_CHECK", "true")  # google-auth would probe for a metadata server
    os.environ.setdefault("EPATH_USE_TF", "false")  # TensorFlow would claim the GPU's memory
    try:
        import tensorflow_datasets as tfds
        import tensorflow_datasets.translate  # registers WMT
        from tensorflow_datasets.core import visibility
        from tensorflow_datasets.core.utils import gcs_utils
    except ImportError:
        raise InputError(
            "TFDS corpora need the extra `tfds`. In locant's folder: pip install '.[tfds]'"
        ) from None
    # Neither Google's bucket nor the community index is asked about a dataset.
    gcs_utils._is_gcs_disabled = True
    visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])
    return tfds


@contextmanager
def _without_tensorflow(builder: Any) -> Iterator[None]:
    """Replaces TensorFlow by a stub where TFDS uses it only to open files."""
    from tensorflow_datasets.core import shuffle
    from tensorflow_datasets.core.download import extractor

    stub = SimpleNamespace(
        io=SimpleNamespace(
            gfile=SimpleNamespace(GFile=open, exists=os.path.exists, remove=os.remove)
        ),
        compat=SimpleNamespace(as_text=os.fsdecode),
        errors=SimpleNamespace(ResourceExhaustedError=MemoryError),
    )
    with ExitStack() as stack:
        for module in (shuffle, extractor, sys.modules[type(builder).__module__]):
            if "tf" in vars(module):
                stack.enter_context(patch.object(module, "tf", stub))
        yield


@contextmanager
def _track_downloads(builder: Any, manual: Path) -> Iterator[set[str]]:
    """Yields a set that holds the URLs which TFDS has requested and not yet received."""
    from promise import Promise
    from tensorflow_datasets.core.download.download_manager import DownloadManager

    fetch, wanted = DownloadManager._download, set()

    def download(manager: Any, source: Any) -> Any:
        # TFDS itself takes from the manual folder only the files whose checksum it knows.
        if (path := _manual_path(builder, source.url, manual)).exists():
            return Promise.resolve(path)
        wanted.add(source.url)

        def received(found: Any) -> Any:
            wanted.discard(source.url)
            return found

        return fetch(manager, source).then(received)

    with patch.object(DownloadManager, "_download", download):
        yield wanted


def _manual_path(builder: Any, url: str, manual: Path) -> Path:
    known = (builder.url_infos or {}).get(url)
    return manual / (known.filename if known and known.filename else url.rpartition("/")[2])


def _wmt_urls(builder: Any) -> set[str]:
    """The URLs of all of a WMT dataset's archives. TFDS stops at the first one that fails."""
    from tensorflow_datasets.translate import wmt

    if not isinstance(builder, wmt.WmtTranslate):
        return set()
    language, _ = builder.builder_config.language_pair
    parts = (wmt.DATASET_MAP[name] for names in builder.subsets.values() for name in names)
    return {url for part in parts for url in part.get_url(language)}


def _allow_open_files() -> None:
    import resource  # which Windows lacks

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        with suppress(ValueError):
            limit = _OPEN_FILES if hard < 0 else min(_OPEN_FILES, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
