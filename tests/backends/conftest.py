import pytest


@pytest.fixture
def tuning_folder(tmp_path, monkeypatch):
    """An empty tuning cache."""
    monkeypatch.setenv("CONVLOOM_CACHE", str(tmp_path / "缓存 folder"))
    return tmp_path / "缓存 folder/tuning"
