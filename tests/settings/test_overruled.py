"""A setting that can't have its way says so, and one that holds says nothing."""

import pytest

from proxy.settings import Settings
from proxy.settings.overruled import overruled
from tests.support.wires import CHAT

CLOUD = {"cloud": {"upstream": "http://127.0.0.1:1", "models": ["*"]}}


@pytest.mark.parametrize(
    ("given", "window", "fixed", "expected"),
    [
        ({}, 4096, 3000, None),
        ({"routes": CLOUD}, 4096, 0, None),
        ({"completion_reserve_tokens": 8192}, 32768, 6000, None),
        ({"completion_reserve_tokens": 8192}, 16384, 0, "is 8,192, but the reserve is 4,096, a quarter"),
        ({"completion_reserve_tokens": 4096, "routes": CLOUD}, 8192, 0, "is 4,096, but the reserve is 2,048"),
        ({"completion_reserve_tokens": 4096}, 16384, 12384, "the reserve is 2,000, half of what"),
        ({"compaction_threshold": 0.5}, 16384, 1000, None),
        ({"compaction_threshold": 0.5}, 16384, 6000, "compaction_threshold is 0.5, but"),
        ({"context_window": "32k"}, 8192, 0, "is 32,768, but the model takes only 8,192"),
        ({"max_output_tokens": "8k"}, 16384, 0, None),
        ({"max_output_tokens": "32k"}, 16384, 0, "max_output_tokens is 32,768, but"),
    ],
)
def test_what_holds_instead(given, window, fixed, expected):
    (route,) = Settings(**given).all_routes.values()
    assert [expected in sentence for sentence in overruled(route, window, fixed).values()] == [True] * bool(
        expected
    )


async def test_the_log_says_it_once(upstream, serve, log):
    upstream.as_llama(16384)
    proxy = await serve(completion_reserve_tokens=8192)

    for _ in range(2):
        await proxy.ask(CHAT)

    assert log.text.count("completion_reserve_tokens is 8,192, but the reserve is 4,096") == 1
