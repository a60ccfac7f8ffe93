import pytest


@pytest.fixture(autouse=True)
def real_host_and_shared_probes(monkeypatch, cache_folder, shared_cache):
    monkeypatch.delenv("LANEWISE_TARGET", raising=False)
    monkeypatch.setenv("LANEWISE_CACHE_DIR", shared_cache)
