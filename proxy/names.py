"""Safe ways to show text that a client has chosen, which may be of any length and hold any character."""


def shortened(name: str, most: int = 120) -> str:
    """Replace the middle of a long name with an ellipsis. Paths to models mostly differ at their ends."""
    return name if len(name) <= most else f"{name[: most // 2]}…{name[most // 2 + 1 - most :]}"


def printable(text: str, also: str = "") -> str:
    """Replace each character that could control a terminal with `?`, except for those in `also`."""
    return "".join(char if char.isprintable() or char in also else "?" for char in text)
