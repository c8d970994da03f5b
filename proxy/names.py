"""Showing text that a client has chosen, which may be of any length and hold any character."""


def shortened(name: str, most: int = 120) -> str:
    """An ellipsis takes the middle, since two paths to models often differ only at the start or the end."""
    return name if len(name) <= most else f"{name[: most // 2]}…{name[most // 2 + 1 - most :]}"


def printable(text: str, also: str = "") -> str:
    """For a terminal, whose control codes a client's text may hold. Those in `also` are let through."""
    return "".join(char if char.isprintable() or char in also else "?" for char in text)
