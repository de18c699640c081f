"""Tells whether a scheme of the user's still computes what it did when a run trained with it."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from locant.config.schema import Config
from locant.errors import InputError
from locant.runs.damage import is_readable
from locant.runs.folder import RunFolder
from locant.runs.sweep import SweepFolder, all_entries, is_outside, weights_of

# As in run.json: `user_schemes` has a hash of each one's source, and `fingerprints` has its
# fingerprint in each stack. Format 1 has only the hash.
Record = dict[str, Any]
Sketches = dict[str, list[float]]
Setting = tuple[Config, bytes | None]  # with the vocabulary's file
Identify = Callable[[Sequence[Setting]], list[Record]]

_ROUNDING = 2e-6  # of the inputs that a hook's effect is the difference from


def edited(old: Record, new: Record) -> list[str]:
    """The schemes that differ, between two records of one config."""
    return [name for name in old["user_schemes"] if not _is_same_scheme(name, old, new)]


def require_fitting_schemes(run: RunFolder, now: Record) -> None:
    """Refuses an edit after which the run's weights no longer fit."""
    for name, stacks in run.manifest().get("fingerprints", {}).items():
        for role, new in now["fingerprints"].get(name, {}).items():
            if stacks.get(role, new)["weights"] != new["weights"]:
                raise InputError(
                    f"the scheme {name!r} now has weights of other names or shapes than those in "
                    f"{run.path}. Restore its code."
                )


def sweep_runs(sweep: SweepFolder) -> list[RunFolder]:
    """The runs that the sweep itself trains, less any whose records cannot be read."""
    entries = all_entries(sweep.manifest()) if sweep.exists() else []
    runs = {weights_of(entry): sweep.trained(entry) for entry in entries if not is_outside(entry)}
    return [run for run in runs.values() if is_readable(run)]


def pooled_with(run: RunFolder) -> list[RunFolder]:
    """The other runs of its sweep, if it is in one."""
    path = run.path.resolve()
    others = {each.path: each for each in sweep_runs(SweepFolder(path.parent.parent.parent))}
    return list(others.values()) if others.pop(path, None) else []


def edits_since(
    runs: Iterable[RunFolder], names: Collection[str], identify: Identify
) -> dict[str, RunFolder]:
    """Those of the named schemes that were edited, each with a run that trained before the edit."""
    alike: dict[Any, list[RunFolder]] = {}
    for run in runs:
        if run.has_trained() and run.manifest()["user_schemes"].keys() & names:
            config, vocabulary = run.config(), run.manifest()["vocabulary_sha256"]
            alike.setdefault((config.model, config.data, vocabulary), []).append(run)
    settings = [(first.config(), first.vocabulary_file()) for first, *_ in alike.values()]
    found: dict[str, RunFolder] = {}
    for group, now in zip(alike.values(), identify(settings) if alike else [], strict=True):
        for run in group:
            found = {name: run for name in edited(run.manifest(), now) if name in names} | found
    return found


def refuse_edits(edits: dict[str, RunFolder]) -> None:
    for name, run in edits.items():
        raise InputError(
            f"the code of the scheme {name!r} has changed since {run.path} started. Restore it, "
            "or choose another --workdir. To mix the old code's training with the new one's, "
            "and have the report say so, set train.allow_edited_scheme."
        )


def record_schemes(run: RunFolder, now: Record, step: int) -> None:
    """Notes the code that trains from `step` on, and the edits that were allowed."""
    earlier = run.manifest().get("allowed_edits", [])
    allowed = [{"scheme": name, "from_step": step} for name in now["allowed_edits"]]
    run.annotate(**now | {"allowed_edits": earlier + [x for x in allowed if x not in earlier]})


def _is_same_scheme(name: str, old: Record, new: Record) -> bool:
    before, after = (record.get("fingerprints", {}).get(name) for record in (old, new))
    if before is None or after is None:
        return old["user_schemes"][name] == new["user_schemes"].get(name)
    return before.keys() == after.keys() and all(_agree(before[r], after[r]) for r in before)


def _agree(old: dict[str, Any], new: dict[str, Any]) -> bool:
    def close(part: str) -> bool:
        return _are_close(old[part], new[part], old["tolerance"])

    # Another version of JAX or Flax may draw other numbers from the same key.
    same_draws = close("drawn") or not close("generator")
    same_form = all(old[part] == new[part] for part in ("weights", "goes_first"))
    return same_form and close("fixed") and same_draws


def _are_close(old: Sketches, new: Sketches, tolerance: float) -> bool:
    """A hook that has no effect has no sketch."""
    for name, sketch in (old | new).items():
        before, after = (each.get(name, [0.0] * len(sketch)) for each in (old, new))
        if math.dist(before, after) > tolerance * math.hypot(*before) + _ROUNDING:
            return False
    return True
