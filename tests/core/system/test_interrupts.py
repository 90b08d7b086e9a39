import ctypes
import time

import pytest

from llamascope.core.system import interrupts


def test_ctrl_c_inside_a_callback_from_c_is_not_lost():
    @ctypes.CFUNCTYPE(None)
    def interrupted():
        raise KeyboardInterrupt

    with pytest.raises(SystemExit, match="130"), interrupts.ending_quietly():
        interrupted()
        for _ in range(1000):
            time.sleep(0.01)
