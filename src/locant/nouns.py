"""Formats a count with its noun in the singular or the plural."""


def count_of(number: int | str, many: str, one: str = "") -> str:
    """`count_of(1, "summaries")` is "1 summary". Give `one` where more than the ending changes.

    Text stands for a number that is already written out, or for a range such as "2 to 3".
    """
    figure = number if isinstance(number, str) else f"{number:,}"
    return f"{figure} {(one or _singular(many)) if figure == '1' else many}"


def _singular(noun: str) -> str:
    return f"{noun.removesuffix('ies')}y" if noun.endswith("ies") else noun.removesuffix("s")
