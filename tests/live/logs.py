import httpx


def log_of(proxy):
    """A request's line is written just after its answer has gone, so wait for the proxy to answer another."""
    httpx.get(f"{proxy.url}/health").raise_for_status()
    return proxy.log()
