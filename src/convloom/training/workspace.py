"""The folder beside the trained model: splits, calibration photos, curves and checkpoints."""

from __future__ import annotations

import fcntl
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from convloom.datasets.samples import Dataset
from convloom.datasets.splitting import write_part
from convloom.errors import FileError
from convloom.files import PathLike, check_writable, read_bytes, user_path, write_bytes
from convloom.quantize.rewriting import spread
from convloom.training.results import Finetuned

_CALIBRATION_PHOTOS = 100
_COPY_NAME = re.compile(r"train-\d{3}\.\w+")
_log = logging.getLogger("convloom")


class Workspace:
    """For `NAME.onnx`, the folder `NAME-training`. Nothing is written until it is asked for."""

    def __init__(self, output: PathLike, inputs: Iterable[object]) -> None:
        self.output = user_path(output)
        if self.output.suffix.lower() != ".onnx" or self.output.is_dir():
            raise FileError(f"-o names the model to write, such as bus.onnx, and not {output}")
        if not os.access(self.output.parent, os.W_OK | os.X_OK):
            raise FileError(
                f"cannot write {output}: make the folder {self.output.parent}, or name another"
            )
        check_writable(self.output)
        self.folder = self.output.with_name(f"{self.output.stem}-training")
        self.calibration, self.curves = self.folder / "calibration", self.folder / "curves.png"
        target, folder = self.output.resolve(), self.folder.resolve()
        for given in (user_path(each) for each in inputs if isinstance(each, str | os.PathLike)):
            if given.resolve() == target or folder in given.resolve().parents:
                raise FileError(f"-o {output} would overwrite {given}: give it another name")
            if given.resolve() in target.parents:
                raise FileError(
                    f"-o {output} lies within the dataset {given}, and would become part of it: "
                    "write it somewhere else"
                )

    @contextmanager
    def held(self) -> Iterator[None]:
        """Make the folder, and keep other runs out of it. The lock ends with the process."""
        try:
            self.folder.mkdir(exist_ok=True)
            descriptor = os.open(self.folder, os.O_RDONLY)
        except OSError as error:
            raise FileError(f"cannot make the folder {self.folder}: {error.strerror}") from error
        try:
            self._lock(descriptor)
            yield
        finally:
            os.close(descriptor)

    def _lock(self, descriptor: int) -> None:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise FileError(
                f"another run is training {self.output}: wait for it, or give another -o"
            ) from error
        except OSError:
            _log.warning("%s cannot be locked, so start no second run on it", self.folder)

    def checkpoint(self, fingerprint: str, phase: str) -> Path:
        """A run with other photos or flags has another file, so neither spoils the other's."""
        return self.folder / f"checkpoint-{fingerprint}-{phase}.pt"

    def write_splits(self, parts: Mapping[str, Dataset]) -> dict[str, str]:
        """Write each split, and copy the calibration photos, in place of an earlier run's."""
        copies = {
            self.calibration / f"train-{number:03}{photo.suffix.lower() or '.jpg'}": photo
            for number, photo in enumerate(calibration_photos(parts["train"]))
        }
        try:
            self.calibration.mkdir(exist_ok=True)
            for copy, photo in copies.items():
                write_bytes(copy, read_bytes(photo))
            for old in self.calibration.iterdir():
                if _COPY_NAME.fullmatch(old.name) and old not in copies:
                    old.unlink()
        except OSError as error:
            raise FileError(f"cannot write {self.calibration}: {error.strerror}") from error
        return {name: str(write_part(part, self.folder / name)) for name, part in parts.items()}

    def write_report(self, report: Finetuned) -> None:
        """Write `report.json`."""
        text = json.dumps(report.to_json(), indent=1) + "\n"
        write_bytes(self.folder / "report.json", text.encode())


def calibration_photos(train: Dataset) -> list[Path]:
    """Photos from all over the training set."""
    return [train.samples[at].photo for at in spread(len(train.samples), _CALIBRATION_PHOTOS)]
