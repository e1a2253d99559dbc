import os
import subprocess
import sys
from pathlib import Path

MIB = 1 << 20
# Prints the memory that the process holds before and after each of two runs.
SCRIPT = """
import os, psutil
from tpucheck_runner.process.heap import adjust_heap

# As a runner is forked. This process has inherited the peak of pytest's.
if os.fork():
    os._exit(os.wait()[1] != 0)
held = lambda: psutil.Process().memory_info().rss
start = held()
for _ in range(2):
    adjust_heap()
    print(held() - start)
    len(b"x" * (200 << 20))
    print(held() - start)
"""


def held_under(limit):
    env = {
        **os.environ,
        "PYTHONPATH": str(Path(__file__).parents[2] / "runners"),
        "TPUCHECK_RUNNER_MEMORY_BYTES": str(limit),
    }
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=env)
    return [int(line) > 100 * MIB for line in output.split()]


def test_a_small_runner_keeps_what_it_frees():
    assert held_under(6000 * MIB) == [False, True, True, True]


def test_a_runner_that_has_grown_gives_it_back_and_keeps_no_more():
    assert held_under(600 * MIB) == [False, True, False, False]
