"""Lists and ranges in words, and a table as text, Markdown or CSV with all text escaped."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import mean, stdev
from typing import Any, Self

from tabulate import tabulate


def listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def capitalised(text: str) -> str:
    """Unlike `str.capitalize`, this keeps the case of a name such as BLEU."""
    return text[:1].upper() + text[1:]


def span(values: Iterable[float], spec: str = ",.0f") -> str:
    """The range of the values, such as `3`, or `2 to 3`."""
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(format(end, spec) for end in (ordered[0], ordered[-1])))


@dataclass(frozen=True)
class Cell:
    text: str
    # Unrounded, for CSV: each under its column's title plus this suffix. Empty for plain text.
    # None leaves a field blank, so that a column of numbers holds no text.
    numbers: Mapping[str, float | None] = field(default_factory=dict)
    bold: bool = False

    @classmethod
    def number(cls, value: float | None, spec: str = ".2f") -> Self:
        return cls("-") if value is None else cls(format(value, spec), {"": value})

    @classmethod
    def spread(cls, values: Iterable[float], spec: str = ".1f", bold: bool = False) -> Self:
        """Mean ± standard deviation."""
        numbers = list(map(float, values))
        if len(numbers) < 2:
            return cls.number(numbers[0] if numbers else None, spec)
        if not all(map(math.isfinite, numbers)):
            return cls("not finite")
        centre, deviation = mean(numbers), stdev(numbers)
        return cls(f"{centre:{spec}} ± {deviation:{spec}}", {"": centre, " sd": deviation}, bold)


Row = Sequence[Cell | str]


class Table:
    """A captioned table, whose short rows are filled with dashes.

    `headers` gives a title's form in LaTeX, as lines from the top. Neighbours share equal lines.
    There, the columns titled `sections` become headings between the rows.
    """

    def __init__(
        self,
        name: str,
        caption: str,
        titles: Sequence[str],
        rows: Iterable[Row],
        headers: Mapping[str, tuple[str, ...]] = {},
        sections: Sequence[str] = (),
    ) -> None:
        self.sections = sections
        self.name, self.caption, self.titles, self.headers = name, caption, list(titles), headers
        self.rows = [
            [Cell(cell) if isinstance(cell, str) else cell for cell in row]
            + [Cell("-")] * (len(titles) - len(row))
            for row in rows
        ]
        self.numeric = [any(row[i].numbers for row in self.rows) for i in range(len(titles))]

    def text(self) -> str:
        """The table for a terminal: Markdown, with nothing but the bars escaped."""
        return self._pipes(lambda cell: one_line(cell.text).replace("|", "\\|"))

    def markdown(self, notes: str = "") -> str:
        body = self._pipes(lambda x: f"**{_markdown(x.text)}**" if x.bold else _markdown(x.text))
        return "\n\n".join([body, *map(_markdown, filter(None, [self.caption, notes]))]) + "\n"

    def csv(self, notes: str = "") -> str:
        """The notes fill a last column, so that they stay with whichever rows are copied."""
        return spreadsheet([row | {"caveats": notes} if notes else row for row in self.records()])

    def records(self) -> list[dict[str, Any]]:
        """Each row by its columns' titles, with the numbers unrounded."""
        records = []
        for row in self.rows:
            record: dict[str, Any] = {}
            for title, cell in zip(self.titles, row, strict=True):
                record[title] = "" if cell.text == "-" else cell.text
                record |= {title + suffix: value for suffix, value in cell.numbers.items()}
            records.append(record)
        return records

    def _pipes(self, show: Callable[[Cell], str]) -> str:
        return tabulate(
            [map(show, row) for row in self.rows],
            [show(Cell(title)) for title in self.titles],
            tablefmt="pipe",
            colalign=["right" if numeric else "left" for numeric in self.numeric],
            disable_numparse=True,
        )


def spreadsheet(records: Sequence[Mapping[str, Any]]) -> str:
    def escaped(value: Any) -> Any:
        """Quotes text that starts like a formula, which a spreadsheet would run."""
        risky = isinstance(value, str) and value.startswith(tuple("=+-@\t\r"))
        return f"'{value}" if risky else value

    keys = list(dict.fromkeys(key for record in records for key in record))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(escaped, keys))
    writer.writerows([escaped(record.get(key, "")) for key in keys] for record in records)
    return text.getvalue()


def one_line(text: str) -> str:
    """The text without line breaks, or control characters that a terminal would obey."""
    return re.sub("[\0-\x1f\x7f-\x9f\u2028\u2029]", " ", text)


def _markdown(text: str) -> str:
    # An underscore inside a word is no emphasis.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))
