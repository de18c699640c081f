"""Writes the reference's tables of keys from their declarations."""

import re
from pathlib import Path
from typing import Literal, get_args, get_origin

from locant.config.keys import derived_defaults
from locant.config.schema import FIELDS, KEYS, Config, DataConfig
from locant.tasks.registry import TASKS, tasks_with

PAGES = [Path(__file__).parents[1] / "docs/reference/configuration.md"]
_KEYS = re.compile(r"(<!-- keys of (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_RESUME = {"fixed": "", "may_change": "†", "same_results": "‡"}


def regenerated(page: str) -> str:
    """The page, with fresh text between each pair of markers."""
    return _KEYS.sub(lambda found: found[1] + _key_table(found[2]) + found[3], page)


def _key_table(section: str) -> str:
    """A section's keys: first those of every task, then the others grouped by their tasks."""
    by_tasks: dict[tuple[str, ...], list[str]] = {tuple(TASKS): []}
    for name, key in KEYS.items():
        if (name.rpartition(".")[0] or "run") == section:
            tasks = tasks_with(key.needs) if key.needs else TASKS
            by_tasks.setdefault(tuple(tasks), []).append(name)
    rows = [["Key", "Default", "Meaning"], ["---"] * 3]
    for tasks, names in by_tasks.items():
        if len(tasks) < len(TASKS):
            rows.append([f"**Only for {', '.join(tasks)}**"])
        rows += [_key_row(name, tasks) for name in names]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _key_row(name: str, tasks: tuple[str, ...]) -> list[str]:
    key, annotation = KEYS[name], FIELDS[name].type
    defaults = _defaults(name, tasks)
    choices = get_args(annotation) if get_origin(annotation) is Literal else ()
    others = [each for each in (TASKS if name == "task" else choices) if each not in defaults]
    meaning = f"{key.meaning}. Also {', '.join(map(_code, others))}" if others else key.meaning
    signs = _RESUME[key.resume] + ("§" if key.scoring else "")
    return [_code(name) + signs, " or ".join(map(_code, defaults)), meaning]


def _defaults(name: str, tasks: tuple[str, ...]) -> list[object]:
    """The defaults that a new run can get. A derived key declares the value of older runs."""
    if not KEYS[name].derived:
        return [FIELDS[name].default]
    configs = [Config(task=task, data=DataConfig(test=t)) for task in tasks for t in ("test", "")]
    return list(dict.fromkeys(derived_defaults(config)[name] for config in configs))


def _code(value: object) -> str:
    return '`""`' if value == "" else f"`{value}`"


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(regenerated(path.read_text("utf-8")), "utf-8")
