import ctypes
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from cases import CASES, arguments_for
from lanewise.ir.index import Size
from lanewise.platforms import linux
from lanewise.runtime.code import Call
from lanewise.runtime.cpu.context import context_beside
from lanewise.runtime.cpu.cores import usable_cores
from lanewise.runtime.cpu.native import NativeExecutor
from raw import raw_code
from systems import ON_WINDOWS, OPENMP, needs_openmp, not_on_windows

COUNT = Size("count", 0)

# A task adds 1 to its own count, notes its worker, and waits until `together` tasks have begun.
TASK = """
define internal void @task(ptr %buffers, i64 %index, i64 %worker) {
entry:
  %all = load [4 x ptr], ptr %buffers
  %together = extractvalue [4 x ptr] %all, 0
  %runs = extractvalue [4 x ptr] %all, 1
  %workers = extractvalue [4 x ptr] %all, 2
  %begun = extractvalue [4 x ptr] %all, 3
  %own.runs = getelementptr i64, ptr %runs, i64 %index
  %own.worker = getelementptr i64, ptr %workers, i64 %index
  atomicrmw add ptr %own.runs, i64 1 seq_cst
  atomicrmw add ptr %begun, i64 1 seq_cst
  store i64 %worker, ptr %own.worker
  %wanted = load i64, ptr %together
  br label %wait
wait:
  call i32 @sched_yield()
  %now = load atomic i64, ptr %begun seq_cst, align 8
  %enough = icmp sge i64 %now, %wanted
  br i1 %enough, label %done, label %wait
done:
  ret void
}
declare i32 @sched_yield()
""".replace("sched_yield", "SwitchToThread" if ON_WINDOWS else "sched_yield")


def task_runner(threads, task=TASK, beside=None):
    body = "call void %parallel_for(ptr %context, ptr @task, ptr %buffers, i64 %count)\n ret i32 0"
    code = raw_code(body, ["together"], ["runs", "workers", "begun"], sizes=[COUNT], others=task)
    executor = NativeExecutor(code, threads)
    if beside:
        executor.context = context_beside(beside, threads)

    def run(count, together=0):
        """Gives each task's worker."""
        runs, workers = np.zeros((2, count), np.int64)
        executor.run(Call([np.array(together)], [runs, workers, np.array(0)], {COUNT: count}))
        assert (runs == 1).all()
        return workers.tolist()

    return run


def run_script(text):
    """In a process of its own, where a hang is a failure."""
    script = f"from runtime.test_pool import *\n{textwrap.dedent(text)}"
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("threads", [1, 2, 5, 19])
def test_each_task_runs_once(threads):
    run = task_runner(threads)
    for count in [0, 1, 2, 3, 7, 1000] * 50:
        assert set(run(count)) <= set(range(threads))


def test_each_thread_starts_in_its_own_part_of_a_job():
    workers = task_runner(3)(9, together=3)
    assert [workers[0], workers[3], workers[6]] == [0, 1, 2]


def test_workers_run_at_once_and_wake_from_sleep():
    script = """
        import time
        run = task_runner(4)
        for pause in (0, 0.05, 0):
            print(sum(run(4, together=4)))
            time.sleep(pause)
    """
    assert run_script(script) == ["6"] * 3


# Worker 1 is as slow as can be: its task ends after all the others have begun. They wait for it to begin.
SLOW_WORKER = TASK.replace(
    "%wanted = load i64, ptr %together\n",
    """%is.slow = icmp eq i64 %worker, 1
  %count = load i64, ptr %together
  %mark = select i1 %is.slow, i64 1000000, i64 0
  atomicrmw add ptr %begun, i64 %mark seq_cst
  %more = select i1 %is.slow, i64 %count, i64 0
  %wanted = add i64 1000000, %more
""",
)


@pytest.mark.parametrize("beside", [None, pytest.param(OPENMP, marks=needs_openmp)])
def test_a_slow_core_leaves_its_share_to_the_others(beside):
    assert run_script(f"print(task_runner(3, SLOW_WORKER, {beside!r})(24, together=24).count(1))") == ["1"]


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("gemm", (1024, 1024, 1024)),
        ("gemm_float32", (1, 4096, 4096)),
        ("softmax", (1024, 1, 1024)),
        ("attention", (1024, 1024, 256)),
    ],
)
def test_a_large_job_has_tasks_to_spare_for_the_faster_cores(name, shape):
    threads, counts, pointer, number = 4, [], ctypes.c_void_p, ctypes.c_int64

    @ctypes.CFUNCTYPE(None, pointer, ctypes.CFUNCTYPE(None, pointer, number, number), pointer, number)
    def parallel_for(context, task, closure, count):
        counts.append(count)
        for index in range(count):
            task(closure, index, 0)

    arguments = arguments_for(name, shape)
    compiled = lw.jit(CASES[name][0], threads=threads).compile(*arguments)
    compiled._specialisation.executor.context.parallel_for = ctypes.cast(parallel_for, pointer).value
    compiled(*arguments)
    assert counts[-1] >= 2 * threads


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_idle_workers_go_to_sleep():
    script = """
        before = set(os.listdir("/proc/self/task"))
        task_runner(3)(3, together=3)
        for thread in set(os.listdir("/proc/self/task")) - before:
            while ") R " in linux.read_text(f"/proc/self/task/{thread}/stat"):
                os.sched_yield()
            print("asleep")
    """
    assert run_script(script).count("asleep") >= 2


@needs_openmp
def test_a_job_beside_openmp_runs_on_its_threads_and_starts_none():
    script = """
        run = task_runner(3, beside=OPENMP)
        ctypes.CDLL(OPENMP).GOMP_parallel(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(id), None, 3, 0)
        before = set(os.listdir("/proc/self/task"))
        for count in [0, 1, 2, 3, 7, 1000] * 5:
            assert set(run(count)) <= {0, 1, 2}
        print(*sorted(run(3, together=3)), set(os.listdir("/proc/self/task")) <= before)
    """
    assert run_script(script) == ["0", "1", "2", "True"]


@needs_openmp
def test_a_forked_child_does_without_openmps_threads():
    script = """
        run = task_runner(3, beside=OPENMP)
        run(3, together=3)
        if (child := os.fork()) == 0:
            os._exit(sum(run(3, together=3) + task_runner(3, beside=OPENMP)(3, together=3)))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_script(script) == ["6"]


def test_a_library_without_openmp_leaves_the_job_to_the_pool():
    assert sorted(task_runner(2, beside="kernel32" if ON_WINDOWS else "libm.so.6")(2, together=2)) == [0, 1]


def test_several_python_threads_share_the_pool():
    run = task_runner(3)
    with ThreadPoolExecutor(4) as callers:
        assert set().union(*callers.map(run, [50] * 400)) <= {0, 1, 2}


@not_on_windows("fork")
def test_a_forked_child_gets_workers_even_if_another_thread_was_mid_call():
    script = """
        import itertools, os, threading
        run = task_runner(3)
        run(3, together=3)
        threading.Thread(target=lambda: [run(5000) for _ in itertools.count()], daemon=True).start()
        threading.Thread(target=lambda: [task_runner(1) for _ in itertools.count()], daemon=True).start()
        for _ in range(5):
            if (child := os.fork()) == 0:
                os._exit(sum(task_runner(3)(3, together=3)))
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), len(run(100)) > 0, flush=True)
        os._exit(0)
    """
    assert run_script(script) == ["3", "True"] * 5


def test_the_process_exits_under_a_running_kernel():
    script = """
        import threading, time
        run = task_runner(2)
        threading.Thread(target=run, args=(2, 3), daemon=True).start()  # never finishes
        time.sleep(0.05)
        print("leaving")
    """
    assert run_script(script) == ["leaving"]


def scratch_address(size):
    body = """
      %memory = call ptr %allocate(ptr %context, i64 %count)
      %failed = icmp eq ptr %memory, null
      br i1 %failed, label %fail, label %use
    use:
      store ptr %memory, ptr %address
      call void %release(ptr %context, ptr %memory)
      ret i32 0
    fail:
      ret i32 -1"""
    address = np.array(0)
    NativeExecutor(raw_code(body, [], ["address"], sizes=[COUNT]), 1).run(Call([], [address], {COUNT: size}))
    return int(address)


def test_scratch_is_aligned_and_reused():
    first = scratch_address(40 << 20)
    assert first % 64 == 0
    assert scratch_address(1000) == first


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_scratch_that_is_kept_has_a_bound_on_its_total():
    def mapped():
        return int(linux.read_text("/proc/self/status").partition("VmSize:")[2].split()[0]) << 10

    taken = [f"%block{n} = call ptr %allocate(ptr %context, i64 {200 << 20})" for n in range(6)]
    given = [f"call void %release(ptr %context, ptr %block{n})" for n in range(6)]
    executor = NativeExecutor(raw_code("\n".join([*taken, *given, "ret i32 0"]), [], []), 1)
    before = mapped()
    for _ in range(4):
        executor.run(Call([], []))
        assert mapped() - before < 512 << 20
    assert scratch_address(40 << 20) == scratch_address(1000)


def test_too_much_scratch_is_a_memory_error():
    with pytest.raises(MemoryError, match="temporaries"):
        scratch_address(1 << 60)


@pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("", {}, 8),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 8),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/a/b\n", {"a/cpu.max": "200000 100000\n", "a/b/cpu.max": "max 100000\n"}, 2),
        (
            "3:cpu,cpuacct:/hidden\n",
            {"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"},
            1,
        ),
        ("3:cpu,cpuacct:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
def test_the_default_follows_the_affinity_mask_and_the_quota(monkeypatch, tmp_path, groups, files, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)))
    contents = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert linux.usable_cores(tmp_path) == cores


PINNED = """
import ctypes, os, numpy as np, lanewise as lw
allowed, x = os.sched_getaffinity(0), np.ones(1 << 22, np.float32)
if {late}:
    lw.jit(lambda x: x + 1)(x[:4])
ctypes.CDLL("libgomp.so.1")
assert len(os.sched_getaffinity(0)) == 1
before, kernel = set(os.listdir("/proc/self/task")), lw.jit(lambda x: np.exp(x), threads=2)
for _ in range(20):
    np.testing.assert_allclose(kernel(x), np.e, rtol=1e-6)
masks = [os.sched_getaffinity(int(task)) for task in set(os.listdir("/proc/self/task")) - before]
assert allowed in masks and len(os.sched_getaffinity(0)) == 1
from lanewise.runtime.cpu.cores import usable_cores
print(usable_cores())
"""


@pytest.mark.skipif(sys.platform != "linux" or usable_cores() < 2, reason="it needs GNU OpenMP and two cores")
@pytest.mark.parametrize("late", [False, True])
def test_workers_leave_the_core_that_openmp_pinned_the_caller_to(late):
    script, bound = PINNED.format(late=late), os.environ | {"OMP_PROC_BIND": "true"}
    assert int(subprocess.check_output([sys.executable, "-c", script], env=bound)) == usable_cores()
