import subprocess
import sys
import threading
from contextvars import ContextVar

import pytest

from backtrail.tools.execution.threads import start_in_thread


def test_a_thread_is_reused_and_sees_the_callers_context():
    variable = ContextVar("variable")
    variable.set("mine")
    assert start_in_thread(variable.get, "reuse").result() == "mine"
    assert len({start_in_thread(threading.get_ident, "reuse").result() for _ in range(50)}) == 1


def test_any_exception_reaches_the_caller():
    with pytest.raises(SystemExit):
        start_in_thread(sys.exit, "exit").result()


def test_a_full_pool_queues_and_leaves_others_alone():
    gate, ran = threading.Event(), []
    stuck = [start_in_thread(gate.wait, "full", bound=2) for _ in range(2)]
    dropped, kept = (start_in_thread(lambda n=n: ran.append(n), "full") for n in range(2))
    assert start_in_thread(lambda: 1, "other").result() == 1
    assert dropped.cancel()
    gate.set()
    assert [future.result() for future in [*stuck, kept]] == [True, True, None]
    assert ran == [1]


def test_a_stuck_thread_does_not_hold_up_the_exit():
    code = f"import signal, {start_in_thread.__module__} as t; t.start_in_thread(signal.pause, 'a')"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0


def test_a_burst_of_slow_jobs_all_run_at_once_among_quick_ones():
    together = threading.Barrier(20, timeout=60)
    jobs = [job for _ in range(20) for job in (together.wait, int, int)]
    for _ in range(5):
        futures = [start_in_thread(job, "burst") for job in jobs]
        assert sorted(future.result() for future in futures[::3]) == list(range(20))
