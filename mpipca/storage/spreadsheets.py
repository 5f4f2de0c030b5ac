"""Keeping users' text from being run as a formula when a spreadsheet opens our CSV."""

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def escaped(text: str) -> str:
    """The text with an apostrophe before it, if it starts like a formula, or like such an escaped one."""
    return f"'{text}" if text.lstrip("' ").startswith(_FORMULA_STARTS) else text


def unescaped(cell: str) -> str:
    """The reverse of `escaped`."""
    return cell[1:] if cell.startswith("'") and escaped(cell[1:]) == cell else cell
