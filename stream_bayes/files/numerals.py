"""Numbers as people write them. Pure."""

import polars as pl

_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|[A-Z]{3})"


def read_numbers(texts: pl.Series, decimal: str) -> pl.Series:
    """Each as plain text, or null if it is no number with this decimal mark.

    >>> read_numbers(pl.Series(["1,234", "($1 000.5)", "1,5", "0,123"]), ".").to_list()
    ['1234', '-1000.5', None, None]
    """
    group = "," if decimal == "." else "."
    bare = (
        texts.str.replace(r"^\((.*)\)$", "-$1")
        .str.replace("\u2212", "-")
        .str.replace(rf"^([+-]?)\s*{_CURRENCY}\s*|\s*{_CURRENCY}$", "$1")
    )
    mark = rf"[{group}'\u2019\s]"
    # India groups by twos above the thousands.
    whole = rf"[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{2}})*(?:{mark}[0-9]{{3}})+|[0-9]+"
    fraction = rf"[{decimal}][0-9]"
    valid = bare.str.contains(rf"^[+-]?(?:(?:{whole})(?:{fraction}*)?|{fraction}+)$")
    valid |= bare.str.contains(rf"^[+-]?[0-9]+(?:{fraction}*)?[eE][+-]?[0-9]+$")
    plain = bare.str.replace_all(mark, "").str.replace(decimal, ".", literal=True)
    return pl.select(pl.when(valid).then(plain)).to_series()


def is_plain_number(texts: pl.Series) -> pl.Series:
    """Whether each reads the same everywhere."""
    return texts.str.contains(r"^[+-]?[0-9]+$")
