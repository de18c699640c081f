"""Writes the tables of docs/reference/configuration.md from the keys' declarations."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from locant.config.schema import FIELDS, KEYS
from locant.tasks.registry import TASKS, tasks_with

PAGE = Path(__file__).parents[1] / "docs/reference/configuration.md"
_TABLE = re.compile(r"(<!-- keys of (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_RESUME = {"fixed": "", "may_change": " †", "same_results": " ‡"}


def with_tables(page: str) -> str:
    """The page, with a fresh table between each pair of markers."""
    return _TABLE.sub(lambda found: found[1] + _table(found[2]) + found[3], page)


def _table(section: str) -> str:
    names = [name for name in KEYS if (name.rpartition(".")[0] or "run") == section]
    rows = [["Key", "Default", "Values", "Meaning", "Only for"], ["---"] * 5, *map(_row, names)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _row(name: str) -> list[str]:
    key, field = KEYS[name], FIELDS[name]
    values = ", ".join(map(_code, TASKS)) if name == "task" else _values(field.type)
    tasks = ", ".join(tasks_with(key.needs)) if key.needs else ""
    readers = "; ".join(filter(None, [tasks, ", ".join(key.architectures)]))
    marks = _RESUME[key.resume] + " §" * key.scoring
    return [_code(name) + marks, _code(field.default), values, key.meaning, readers]


def _values(annotation: Any) -> str:
    if get_origin(annotation) is Literal:
        return ", ".join(map(_code, get_args(annotation)))
    if get_origin(annotation) is Annotated:
        return get_args(annotation)[1].wording.replace("from 0 to 2147483647", "0 or more")
    return ""


def _code(value: object) -> str:
    return '`""`' if value == "" else f"`{value}`"


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text("utf-8")), "utf-8")
