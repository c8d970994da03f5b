"""The streams whose CPU is measured are real ones, and pass through the proxy whole."""

from lab.bench.overhead import chunks, contenders


def test_each_recorded_stream_is_played_through_the_proxy(tmp_path):
    pairs = chunks.record(tmp_path)
    assert all(long.chunks > short.chunks + 80 for short, long in pairs.values())

    with contenders.mock(recordings=tmp_path) as upstream, contenders.ours(upstream) as proxy:
        assert all(chunks.cpu_for(proxy, short, pace=1) > 0 for short, _ in pairs.values())
        assert proxy.log().count("status=200") == proxy.log().count("replays=0") == 9 * 8
