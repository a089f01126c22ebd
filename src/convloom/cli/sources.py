"""What `convloom run` reads, and where each annotated copy goes."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from convloom.errors import FileError
from convloom.files import user_path
from convloom.vision.copies import COPY_FORMATS, is_copy
from convloom.vision.folders import find_photos
from convloom.vision.photos import read_photo
from convloom.vision.video import VIDEO_SUFFIXES, Frames, read_camera, read_video


@dataclass(frozen=True)
class Source:
    """A photo, a video or a camera."""

    name: str
    """As the user gave it."""
    kind: Literal["photo", "video", "camera"]
    copy: Path
    """Its annotated copy's name within the output folder, unless that is taken."""

    @property
    def path(self) -> Path:
        """The file of a photo or a video."""
        return user_path(self.name)

    def frames(self) -> Frames:
        """The frames of a video or a camera."""
        return read_camera(int(self.name)) if self.kind == "camera" else read_video(self.path)

    def check(self) -> None:
        """Fails now, before any result is written, if the file cannot be read."""
        if self.kind == "photo":
            read_photo(self.name)
        elif self.kind == "video":
            with closing(self.frames()) as frames:
                next(frames)


def find_sources(inputs: Sequence[str], output: Path | None) -> list[Source]:
    """The inputs in order, with each folder replaced by the photos in it and below it."""
    sources = []
    for name in inputs:
        path = user_path(name)
        if not name:
            raise FileError("an input's name is empty: give a photo, a folder or a video")
        if name.isdecimal() and not path.exists():
            sources.append(Source(name, "camera", Path(f"camera-{int(name)}.mp4")))
        elif path.is_dir():
            photos = _without_earlier_copies(find_photos(path), output)
            sources += [_photo(str(photo), photo.relative_to(path)) for photo in photos]
        elif path.suffix.lower() in VIDEO_SUFFIXES:
            sources.append(Source(name, "video", Path(f"{path.stem}.mp4")))
        else:
            sources.append(_photo(name, Path(path.name or "photo")))
    return sources


def _photo(name: str, copy: Path) -> Source:
    kept = copy.suffix.lower() in COPY_FORMATS
    return Source(name, "photo", copy if kept else copy.with_suffix(".png"))


def _without_earlier_copies(photos: list[Path], output: Path | None) -> list[Path]:
    """The photos, less those that an earlier run wrote to the same output folder."""
    if output is None:
        return photos
    inside = output.resolve()
    return [p for p in photos if not (inside in p.resolve().parents and is_copy(p))] or photos


def name_copies(sources: Sequence[Source], output: Path) -> list[Path]:
    """A path for each copy, which is no input's and no other copy's, whatever the letter case."""
    homes = {source.path.parent.resolve() for source in sources if source.kind != "camera"}
    taken = {_identity(source.path) for source in sources}
    copies = []
    numbers: dict[str, int] = {}
    for source in sources:
        wanted = output / source.copy
        if wanted.parent.resolve() in homes:  # The user's other photos live here too.
            wanted = wanted.with_stem(f"{wanted.stem}-annotated")
        copy, number = wanted, numbers.get(_identity(wanted), 1)
        # A camera's last recording cannot be made again.
        while _identity(copy) in taken or (source.kind == "camera" and copy.exists()):
            number += 1
            copy = wanted.with_stem(f"{wanted.stem}-{number}")
        numbers[_identity(wanted)] = number
        taken.add(_identity(copy))
        copies.append(copy)
    return copies


def _identity(path: Path) -> str:
    return str(path.resolve()).casefold()
