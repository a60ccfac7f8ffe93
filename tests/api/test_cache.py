"""The disk cache: what makes a hit, and that nothing in it can make a result wrong."""

import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise import cache, pipeline
from lanewise.api import stored
from lanewise.cache import remembered
from lanewise.targets import CacheSizes
from systems import not_on_windows

X = np.arange(40, dtype=np.float32)


def entries(folder):
    return [path for path in Path(folder).rglob("*") if path.is_file()]


def is_hit(key="key"):
    return remembered([key], lambda: b"fresh") == b"stored"


@pytest.fixture
def entry(cache_folder):
    remembered(["key"], lambda: b"stored")
    assert is_hit()
    [path] = entries(cache_folder)
    return path


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-1], lambda data: data + b"\0", lambda data: data[:-1] + b"D"],
)
def test_a_damaged_entry_is_a_miss_and_is_replaced(entry, damage):
    entry.write_bytes(damage(entry.read_bytes()))
    assert not is_hit()
    assert remembered(["key"], lambda: b"later") == b"fresh"


def test_an_entry_under_another_name_is_a_miss(entry, cache_folder):
    remembered(["a lesser CPU"], lambda: b"other")
    [other] = set(entries(cache_folder)) - {entry}
    shutil.copy(entry, other)
    assert not is_hit("a lesser CPU")


def test_another_version_of_the_compiler_misses(entry, monkeypatch):
    monkeypatch.setattr(cache, "_COMPILER", cache._COMPILER + " edited")
    assert not is_hit()


@not_on_windows("mode bits")
def test_it_is_private_and_trusts_nothing_that_others_can_write(entry):
    private = entry.parents[1]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (private, entry.parent, entry)] == [
        0o700,
        0o700,
        0o600,
    ]
    private.chmod(0o770)
    assert not is_hit()
    private.chmod(0o700)
    assert is_hit()
    entry.chmod(0o606)
    assert not is_hit()


@not_on_windows("geteuid")
def test_another_users_folder_is_left_alone(entry, monkeypatch):
    stranger = os.geteuid() + 1
    theirs = entry.parents[1].rename(entry.parents[2] / f"code-{stranger}")
    monkeypatch.setattr(os, "geteuid", lambda: stranger)
    assert not is_hit()
    assert [path.read_bytes()[-6:] for path in entries(theirs)] == [b"stored"]


def test_it_is_bounded_and_drops_what_has_gone_unused_for_longest(entry, cache_folder, monkeypatch):
    monkeypatch.setattr(cache, "SHELF_BYTES", 3 * cache.BLOCK_BYTES)
    for number in range(100):
        for path in entry.parent.iterdir():  # the clock may be coarser than this loop
            os.utime(path, (0, path.stat().st_mtime - 10))
        assert is_hit()
        remembered([str(number)], lambda: bytes(100))
    assert remembered(["huge"], lambda: bytes(1 << 20)) == bytes(1 << 20)
    assert cache.SHELVES < len(entries(cache_folder)) <= 3 * cache.SHELVES
    assert max(path.stat().st_size for path in entries(cache_folder)) < cache.BLOCK_BYTES


@not_on_windows("variable that moves its folders")
def test_it_is_on_by_default(tmp_path, monkeypatch):
    monkeypatch.delenv("LANEWISE_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    remembered(["key"], lambda: b"stored")
    assert is_hit()
    assert len(entries(tmp_path)) == 1


def test_a_folder_that_cannot_be_made_costs_only_time(monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", os.devnull)
    np.testing.assert_array_equal(lw.jit(lambda x: x + 1)(X), X + 1)


@not_on_windows("limit on file sizes")
def test_a_full_disk_costs_only_time_and_leaves_nothing(cache_folder):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (64, limits[1]))
    try:
        made = remembered(["key"], lambda: bytes(10_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (made, entries(cache_folder)) == (bytes(10_000), [])


def test_all_that_decides_the_code_is_in_the_key(monkeypatch):
    builds = []
    monkeypatch.setattr(
        pipeline, "build", lambda *given, real=pipeline.build: builds.append(1) or real(*given)
    )

    def is_built(offset=0.0, table=X, x=X, **options):
        before = len(builds)
        lw.jit(lambda x: x * table + offset, **{"target": "x86-64"} | options).compile(x)
        return len(builds) > before

    assert is_built()
    assert not is_built()
    assert not is_built(threads=3, table=X.copy())
    changes = [
        {"offset": -0.0},
        {"table": X + 1},
        {"x": X.astype(np.float16)},
        {"x": np.repeat(X, 2)[::2]},
        {"x": lw.constant(X)},
        {"target": "x86-64+sse4.1"},
        {"approx": True},
        {"strict": True},
    ]
    assert [change for change in changes if not is_built(**change)] == []
    monkeypatch.setattr(stored, "cache_sizes", lambda target: CacheSizes(1 << 14, 1 << 18))
    assert is_built()


KERNELS = """
import json, os, signal, sys, time
import numpy as np
import lanewise as lw

def product(x, w):
    return x.astype(np.int32) @ w.astype(np.int32).T

def check_all():
    x, w = np.random.default_rng(0).integers(-128, 128, (2, 8, 32), np.int8)
    for function in [lambda x, w: x ^ w, product, lambda x, w: np.maximum(x, w).sum(-1)]:
        kernel = lw.jit(function)
        for _ in range(3):  # the second makes a native entry
            assert np.array_equal(kernel(x, lw.constant(w)), function(x, w))
"""

# Forked, so that all start at once. Two die between writing and renaming, and two at some moment.
CROWD = """
import multiprocessing
import lanewise.api.kernel, lanewise.pipeline

def dying_at_write(count):
    steps = iter([os.replace] * count + [lambda *_: os.kill(os.getpid(), signal.SIGKILL)])
    os.replace = lambda *paths: next(steps)(*paths)
    check_all()

fork = multiprocessing.get_context("fork")
doomed = [fork.Process(target=dying_at_write, args=(count,)) for count in (0, 1)]
others = [fork.Process(target=check_all) for _ in range(6)]
for process in doomed + others:
    process.start()
for process in others[:2]:
    time.sleep(0.03)
    process.kill()
for process in doomed + others:
    process.join()
print(json.dumps([process.exitcode for process in doomed + others]))
"""

WARM = """
import llvmlite.binding as llvm
llvm.parse_assembly = llvm.create_pass_builder = None
check_all()
print(json.dumps(list(sys.modules)))
"""


WRITER = """
def add_to_all(arrays):
    for each in arrays:
        each += 1

whole, kernel = np.zeros((3, 8)), lw.jit(add_to_all)
for _ in range(3):
    kernel(list(whole[::STEP]))
assert (whole == 3).all()
print(len(kernel._entries))
"""


def python(script):
    return json.loads(subprocess.check_output([sys.executable, "-c", KERNELS + script]))


@not_on_windows("fork")
def test_eight_processes_fill_one_cache_while_some_are_killed_and_then_a_start_is_warm(cache_folder):
    statuses = python(CROWD)
    assert statuses[4:] == [0] * 4
    assert statuses[:4].count(-9) >= 2

    compiler = ("lanewise.combine", "lanewise.plan", "lanewise.lower", "lanewise.emit", "lanewise.pipeline")
    assert [name for name in python(WARM) if name.startswith(compiler)] == []
    finished = [path for path in entries(cache_folder) if not path.name.startswith("tmp")]
    starts = {path.read_bytes()[cache.CHECKSUM_BYTES :][:2] for path in finished}
    assert starts == {b"x\x01", b"\x7fE"}  # zlib's and ELF's


def test_a_native_entry_is_a_hit_wherever_the_arrays_lie(cache_folder):
    assert python("STEP = 1" + WRITER) == 1
    first = entries(cache_folder)
    assert python("STEP = -1" + WRITER) == 1
    assert sorted(entries(cache_folder)) == sorted(first)
