import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.opencv import assert_same
from support.torch7_files import dumps, residual_network

from convloom import dnn
from convloom.errors import MissingToolError
from convloom.zoo.seeded_caffe import write_seeded_caffemodel

SCRIPT = Path(__file__).with_name("opencv_script.py").read_text()


def test_one_script_gives_the_same_on_opencv_4_and_after_install_on_opencv_5(data, tmp_path):
    if not os.environ.get("CONVLOOM_OPENCV5"):
        pytest.skip("CONVLOOM_OPENCV5 does not name a folder that holds OpenCV 5")
    weights = tmp_path / "ssd.caffemodel"
    write_seeded_caffemodel(data / "networks/caffe/MobileNetSSD_deploy.prototxt", weights)
    (tmp_path / "resnet.t7").write_bytes(dumps(residual_network()))

    def results(major, first_line="", **environment):
        code = f"{first_line}\n{SCRIPT}\nassert cv2.__version__.startswith('{major}.')"
        command = [sys.executable, "-c", code, data, tmp_path, tmp_path / f"{major}.npz"]
        subprocess.run(command, env=os.environ | environment, check=True, timeout=600)
        return dict(np.load(command[-1]))

    theirs = results(4)
    line = "import convloom.dnn; convloom.dnn.install()"
    ours = results(5, line, PYTHONPATH=os.environ["CONVLOOM_OPENCV5"])
    assert ours.keys() == theirs.keys() >= {"caught"}
    assert len(theirs["yolo"]) >= 2 <= len(theirs["boxes"])
    for name in theirs:
        assert_same(ours[name], theirs[name], 1e-4)


def test_without_opencv_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(MissingToolError, match="pip install opencv-python"):
        dnn.install()
