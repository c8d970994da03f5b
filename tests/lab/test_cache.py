"""A cached folder is built once, and only a finished build counts."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.cache import cached


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_an_interrupted_build_starts_afresh():
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("thing", interrupted)
    folder = cached("thing", lambda folder: (folder / "whole").touch())

    assert [path.name for path in folder.glob("[!.]*")] == ["whole"]


def test_concurrent_callers_wait_for_one_build():
    builds = []

    def build(folder):
        builds.append(folder)
        time.sleep(0.1)
        (folder / "file").write_text("whole")

    with ThreadPoolExecutor(3) as pool:
        seen = list(pool.map(lambda _: (cached("thing", build) / "file").read_text(), range(3)))

    assert seen == ["whole"] * 3
    assert len(builds) == 1
