import pytest
from PIL import Image
from support.head_networks import image, network
from support.native_builds import FOLDER, PLATFORMS, Build, call, need, once

from convloom.cli.main import main


@pytest.fixture(scope="session", params=PLATFORMS)
def build(request, tmp_path_factory):
    return Build.of(tmp_path_factory, request.param)


@pytest.fixture(scope="session")
def sanitized(tmp_path_factory):
    return Build.of(tmp_path_factory, "sanitized")


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A folder with a program for the RTL and then a network for the cpu, built and installed."""
    need("cmake", "g++", "javac", "pkg-config")

    def make(home):
        network("masks", "int8").save(home / "masks.loom")
        network("yolo", "int8").save(home / "net.loom")
        for words in (["masks.loom", "--rtl"], ["net.loom", "--backend=cpu"]):
            with pytest.raises(SystemExit, match=r"None|0"):
                main(["export", str(home / words[0]), words[1], "-o", str(home / FOLDER)])
        Image.fromarray(image(1)).save(home / "a.ppm")
        Image.fromarray(image(1)).save(home / "a.png")
        call("cmake", "-S", ".", "-B", "build", "-DCONVLOOM_JAVA=ON", cwd=home / FOLDER)
        call("cmake", "--build", "build", cwd=home / FOLDER)
        call("cmake", "--install", "build", "--prefix", home / "installed", cwd=home / FOLDER)

    return once(tmp_path_factory, "native-project", make)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs convloom in an empty folder. Gives what it prints, or its message if it must fail."""
    monkeypatch.chdir(tmp_path)

    def run(*words, fails=False):
        with pytest.raises(SystemExit) as stopped:
            main([str(word) for word in words])
        out, err = capsys.readouterr()
        assert (stopped.value.code or 0) == 2 * fails, err
        return err if fails else out

    return run
