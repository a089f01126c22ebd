"""`Session.predict_each`."""

import itertools
import threading

import pytest
from support.toys import squares

import convloom
from convloom.errors import FileError, UsageError

IMAGES = [squares(red=(1, column)) for column in range(4)]


def test_the_next_image_is_prepared_while_the_accelerator_runs(make_machine, detector, monkeypatch):
    expected = [convloom.Session(detector, "reference").predict(image) for image in IMAGES]
    running, prepared, overlaps = threading.Event(), threading.Event(), []
    pixels = convloom.Session._resized

    # The second image and the first frame each wait for the other to be under way.
    def prepare(self, image):
        if image is IMAGES[1]:
            overlaps.append(running.wait(20))
            prepared.set()
        return pixels(self, image)

    def progress(layer, done, total):
        if not running.is_set():
            running.set()
            overlaps.append(prepared.wait(20))

    monkeypatch.setattr(convloom.Session, "_resized", prepare)
    make_machine("linux")
    with convloom.Session(detector, "board", progress=progress) as session:
        assert list(session.predict_each(IMAGES)) == expected
    assert overlaps == [True, True]


def test_a_camera_that_reuses_its_buffer(detector):
    def camera():
        frame = squares()
        for image in IMAGES:
            frame[:] = image
            yield frame

    session = convloom.Session(detector, "reference")
    assert list(session.predict_each(camera())) == [session.predict(image) for image in IMAGES]


def test_a_bad_image_fails_in_its_place(detector, tmp_path):
    session = convloom.Session(detector, "reference")
    results = session.predict_each([IMAGES[0], tmp_path / "absent.jpg", IMAGES[1]])
    assert next(results) == session.predict(IMAGES[0])
    with pytest.raises(FileError, match=r"absent\.jpg"):
        next(results)
    with pytest.raises(UsageError, match="for one, use predict"):
        session.predict_each("cat.jpg")


def test_an_endless_stream_is_read_one_ahead_and_leaves_no_thread(detector):
    taken, threads = [], threading.active_count()
    endless = (taken.append(index) or IMAGES[0] for index in itertools.count())
    results = convloom.Session(detector, "reference").predict_each(endless)
    next(results), next(results)
    results.close()
    assert (len(taken), threading.active_count()) == (3, threads)
