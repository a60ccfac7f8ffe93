"""The Dask example, on a cluster of this machine's whose two workers take their CPUs for different ones."""

import os
import platform
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster

import dask_search
import lanewise as lw
from cases import random
from lanewise.exporter.ladders import LADDERS

TARGETS = ["native", LADDERS[platform.machine()][0]]
WIDTH, TOP = 48, 7

# Counts each worker's packings. The worker is the command's own process, so nothing restarts it.
WORKER = """
import asyncio, sys, distributed
from lanewise.runtime.cpu.native import NativeExecutor

async def serve():
    worker = distributed.Worker(sys.argv[1], host="127.0.0.1", dashboard_address="127.0.0.1:0", nthreads=1)
    worker.packings, pack = [], NativeExecutor._pack
    NativeExecutor._pack = lambda own, call: worker.packings.append(str(own.code.target)) or pack(own, call)
    await (await worker).finished()

asyncio.run(serve())
"""


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """With ties across shards, a shard smaller than TOP, and an empty one."""
    folder, rng = tmp_path_factory.mktemp("corpus"), np.random.default_rng(1)
    vectors = random(rng, np.int8, 100, WIDTH)
    shards = [vectors, vectors[::-1], random(rng, np.int8, 100, WIDTH), vectors[:3], vectors[:0]]
    for number, shard in enumerate(shards):
        np.save(folder / f"{number}.npy", shard)
    np.save(folder.with_name("queries.npy"), random(rng, np.int8, 65, WIDTH))
    return folder, folder.with_name("queries.npy")


@pytest.fixture
def cluster():
    examples = os.pathsep.join([str(Path(dask_search.__file__).parent), *sys.path])
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as scheduler,
        Client(scheduler) as client,
    ):
        command = [sys.executable, "-c", WORKER, scheduler.scheduler_address]
        environments = [os.environ | {"LANEWISE_TARGET": text, "PYTHONPATH": examples} for text in TARGETS]
        workers = [subprocess.Popen(command, env=environment) for environment in environments]
        try:
            client.wait_for_workers(2, timeout=120)
            yield client, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_a_mixed_cluster_equals_one_machine_even_when_a_worker_is_killed(cluster, corpus):
    client, workers = cluster
    shards, queries = dask_search.find_shards(corpus[0], WIDTH), np.load(corpus[1])
    expected = dask_search.search_with_numpy(shards, queries, TOP)
    index = dask_search.Index(client, shards, WIDTH)
    for _ in range(8):
        np.testing.assert_array_equal(index.search(queries, TOP), expected)
    packings = list(client.run(lambda dask_worker: dask_worker.packings).values())
    assert sorted(map(len, packings)) == [2, 3]
    assert sorted(target for each in packings for target in set(each)) == sorted(
        str(lw.Target(t)) for t in TARGETS
    )

    # It dies with a task of the search in hand.
    workers[1].send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        search = pool.submit(index.search, queries, TOP)
        while not any(client.processing().values()):
            time.sleep(0.01)
        workers[1].kill()
        np.testing.assert_array_equal(search.result(timeout=120), expected)

    command = [sys.executable, dask_search.__file__, *corpus, "--scheduler", client.scheduler.address]
    lines = subprocess.check_output([*command, "--top", "1"], text=True).splitlines()
    rows, scores = expected
    assert lines == [f"query {n}: row {rows[n, 0]} ({scores[n, 0]})" for n in range(len(queries))]


def test_with_no_arguments_it_starts_a_cluster_and_checks_itself(capsys, monkeypatch):
    monkeypatch.setattr(dask_search, "LocalCluster", partial(LocalCluster, n_workers=1))  # to save time
    assert dask_search.main([]) == 0
    assert "equals NumPy's result" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("shard", "message"),
    [
        (None, "have 0 rows"),
        (b"not an array", "can't be read as a .npy file"),
        (np.zeros((4, WIDTH), np.float32), "is float32[4, 48], not int8[rows, 48]"),
        (np.zeros((4, 5), np.int8), "is int8[4, 5], not int8[rows, 48]"),
    ],
)
def test_a_bad_corpus_is_refused_by_name(corpus, tmp_path, capsys, shard, message):
    if isinstance(shard, bytes):
        (tmp_path / "0.NPY").write_bytes(shard)
    elif shard is not None:
        np.save(tmp_path / "0.npy", shard)
    with pytest.raises(SystemExit, match="2"):
        dask_search.main([str(tmp_path), str(corpus[1])])
    assert message in capsys.readouterr().err
