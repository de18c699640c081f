"""Writes a command's results into a folder that may also hold the user's files.

A hidden record in the folder gives the hash of each file that locant wrote there. Only a file that
still has that hash is ever replaced or removed.
"""

import hashlib
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from locant.errors import InputError
from locant.system.files import file_hash, read_json, write_bytes, write_json
from locant.system.terminal import note, warn

RECORD = ".locant-files.json"
BACKUP = "earlier-output"

# For each command, the hashes that each of its files may have, by the file's name.
_Record = dict[str, dict[str, list[str]]]


def write_outputs(
    folder: Path, command: str, files: Mapping[str, bytes], unrecorded: Sequence[str] = ()
) -> dict[str, Path]:
    """Makes `files` the output of `command` in the folder, and returns where each of them went.

    What the command wrote before and does not write again is removed. If a name is taken by a file
    that the user wrote or edited, that file stays, and `a.tex` is written as `a.locant.tex`.

    Earlier releases kept no record. For a folder that belongs to locant, such as a sweep's,
    `unrecorded` has glob patterns for their files, and the first names a file that they always
    wrote. Those files may have been edited, so they are moved to a backup folder.
    """
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    record = _read_record(folder)
    if command not in record and unrecorded and (folder / unrecorded[0]).exists():
        _back_up(folder, unrecorded, record)

    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    targets = {name: _free_name(folder, name, hashes[name], record) for name in files}
    written = {targets[name]: [hashes[name]] for name in files}
    earlier = {name: known for name, known in record.get(command, {}).items() if _is_inside(name)}
    # Both versions are recorded first, so that an interruption leaves no file unaccounted for.
    both = {name: earlier.get(name, []) + written.get(name, []) for name in earlier | written}
    write_json(folder / RECORD, record | {command: both})
    for name, content in files.items():
        write_bytes(folder / targets[name], content)
    for name in earlier.keys() - written.keys():
        if _hash_of(folder / name) in earlier[name]:
            (folder / name).unlink()
    write_json(folder / RECORD, record | {command: written})

    for name, target in targets.items():
        if target != name:
            warn(
                f"{folder / name} was written or edited outside locant, so it is left as it is. "
                f"The new version is {folder / target}."
            )
    return {name: folder / target for name, target in targets.items()}


def _read_record(folder: Path) -> _Record:
    record = read_json(folder / RECORD) if (folder / RECORD).exists() else {}
    if not isinstance(record, dict) or not all(isinstance(x, dict) for x in record.values()):
        raise InputError(f"{folder / RECORD} is corrupt. Delete it, and try again.")
    return record


def _is_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return not path.is_absolute() and ".." not in path.parts


def _hash_of(path: Path) -> str | None:
    """Returns None for anything but a regular file, since locant writes no links."""
    return file_hash(path) if path.is_file() and not path.is_symlink() else None


def _recorded_hashes(name: str, record: _Record) -> list[str]:
    return [known for files in record.values() for known in files.get(name, [])]


def _free_name(folder: Path, name: str, new_hash: str, record: _Record) -> str:
    """The first variant of the name at which nothing of the user's would be lost."""
    return next(
        variant
        for variant in _variants(PurePosixPath(name))
        if not os.path.lexists(folder / variant)
        or _hash_of(folder / variant) in [new_hash, *_recorded_hashes(variant, record)]
    )


def _variants(name: PurePosixPath) -> Iterator[str]:
    yield str(name)
    yield str(name.with_stem(f"{name.stem}.locant"))
    for number in itertools.count(2):
        yield str(name.with_stem(f"{name.stem}.locant-{number}"))


def _back_up(folder: Path, patterns: Sequence[str], record: _Record) -> None:
    found = {path.relative_to(folder) for pattern in patterns for path in folder.glob(pattern)}
    names = [name for name in found if not _recorded_hashes(name.as_posix(), record)]
    backups = (folder / variant for variant in _variants(PurePosixPath(BACKUP)))
    backup = next(path for path in backups if not os.path.lexists(path))
    for name in names:
        (backup / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).rename(backup / name)
    if names:
        note(f"Moved the files that an earlier release wrote in {folder} to {backup}.")
