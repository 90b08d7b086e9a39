import contextlib
from types import SimpleNamespace

import numpy as np
import pytest

from llamascope.kernels.cpu.codegen import system
from llamascope.kernels.cpu.fused.pool import Pool
from llamascope.kernels.cpu.fused.records import RUN


def test_on_windows_the_timer_is_fine_only_while_the_pool_is_awake(monkeypatch):
    periods_ms = []
    winmm = SimpleNamespace(timeBeginPeriod=periods_ms.append, timeEndPeriod=periods_ms.remove)
    monkeypatch.setattr(system, "_WINDOWS", True)
    monkeypatch.setattr(system, "_windows_timers", lambda: winmm)
    state = SimpleNamespace(run=np.zeros(1, RUN), call=lambda *arguments: None)
    with contextlib.closing(Pool(state, 2)) as pool:
        assert periods_ms == []
        with pytest.raises(KeyboardInterrupt), pool.awake():
            assert periods_ms == [1]
            raise KeyboardInterrupt
        assert periods_ms == []
