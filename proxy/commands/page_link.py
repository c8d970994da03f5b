"""The link to the status page that `serve` and `run` print when they start."""

import sys

from proxy.recording import page_secret
from proxy.settings import Settings


def page_link(url: str, settings: Settings) -> str:
    """Give the link for the proxy at `url`, with the recording's secret if the page needs that.

    The secret is printed only to a terminal, because other users may be able to read a log file.
    """
    link = f"{url}/elbowroom/"
    if settings.record is None or settings.client_keys:
        return link
    folder = settings.record.expanduser().absolute()
    if (secret := page_secret.read(folder)) is None:
        return link
    if sys.stderr.isatty():
        return f"{link}#secret={secret}"
    return (
        f"{link} (to read recorded turns, add #secret= and the contents of {folder / page_secret.FILE_NAME})"
    )
