"""The supervisor, over a stand-in worker that does as each cell's script says."""

import sys

import pytest

from llamascope.core.system.progress import quiet
from llamascope.core.worker import hosts
from llamascope.core.worker.child import ChildDied
from llamascope.core.worker.supervisor import Outcome, supervise

WORKER = """
import json, os, sys, time
def say(**line): print(json.dumps({"llamascope": line}), flush=True)
def step(cell, limit_s=60): say(result={"at_stake": {cell: "begun"}, "limit_s": limit_s})
def end(cell, **more): say(result={"cell": cell, "result": str(os.getpid()), **more})
scripts, done = json.loads(input())["arguments"]
say(build="")
for cell, script in enumerate(scripts):
    if cell not in done:
        exec(script)
"""
GOOD = "step(cell); end(cell)"


@pytest.fixture
def results(monkeypatch):
    monkeypatch.setattr(hosts, "local_worker", lambda: [sys.executable, "-I", "-c", WORKER])

    def run(*scripts):
        def arguments(outcomes):
            return scripts, [one.cell for one in outcomes]

        messages = supervise("job", arguments, str, lambda _, error: type(error).__name__, quiet, None)
        return [one.result for one in messages if isinstance(one, Outcome)]

    return run


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("step(cell); sys.exit(3)", "ChildDied"),
        ("step(cell); sys.exit(0)", "ChildQuit"),
        ("step(cell, 0); time.sleep(999)", "ChildHung"),
    ],
)
def test_a_death_costs_only_the_cell_at_stake(results, fault, error):
    first, marked, third, fourth = results(GOOD, fault, GOOD, GOOD)
    assert marked == error
    assert first != third == fourth  # the ids of the processes


def test_a_spoiled_child_is_replaced(results):
    first, second = results("step(cell); end(cell, spoiled=True)", GOOD)
    assert first != second


def test_a_death_that_no_cell_is_to_blame_for_is_raised(results):
    with pytest.raises(ChildDied, match="code 3"):
        results(GOOD, "sys.exit(3)")
