"""Finding things on the status page."""

import time

DIRECT = {"trust_env": False, "verify": False}


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def row_of(page, model):
    return page.locator(".conversation", has=page.locator(".who", has_text=model))


def opened(row):
    row.locator(".details > summary").click()
    return row
