import signal

import pytest

from tests.support.desk import Desk


@pytest.fixture
def desk(tmp_path):
    # A shell starts a background job with Ctrl-C ignored, and our children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    desk = Desk(tmp_path)
    yield desk
    desk.close()
