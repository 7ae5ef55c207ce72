import pytest


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """The working directory."""
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    return folder
