import shutil

import pytest
from support.stand_ins import small_zoo_load, write_stand_ins


@pytest.fixture(scope="session")
def _stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-ins")
    write_stand_ins(folder)
    return folder


@pytest.fixture
def readers_folder(_stand_ins, tmp_path, monkeypatch):
    """Works in a folder with the files that the examples name, and with a small zoo."""
    folder = shutil.copytree(_stand_ins, tmp_path / "reader")
    monkeypatch.chdir(folder)
    monkeypatch.setattr("convloom.zoo.load", small_zoo_load)
    return folder
