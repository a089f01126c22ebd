"""What the metadata of Ultralytics' exports says of their input and of their outputs."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from convloom.errors import UsageError
from convloom.vision.postprocess import ULTRALYTICS_HEADS, Postprocess
from convloom.vision.preprocess import PRESETS, ULTRALYTICS_CROP, Preprocess

if TYPE_CHECKING:
    from convloom.importers.model import ImportedModel

_BOX_TASKS = ("detect", "segment", "pose", "obb")
_SUPPRESSION = re.compile("NonMaxSuppression|NMS")


def stated_preprocess(imported: ImportedModel) -> Preprocess | None:
    """The pre-processing with which Ultralytics trains the export's task."""
    if _task(imported) == "classify":
        return ULTRALYTICS_CROP
    return PRESETS["ultralytics"] if _task(imported) in _BOX_TASKS else None


def stated_classes(imported: ImportedModel) -> int | None:
    """How many classes the metadata names."""
    return len(imported.labels) if imported.labels and "names" in imported.metadata else None


def is_end_to_end(imported: ImportedModel) -> bool:
    """Whether a detector gives one box for each object, as YOLOv10 and YOLO26 are trained to."""
    if any(map(_SUPPRESSION.search, imported.cut_off)):
        return False
    return imported.metadata.get("end2end") == "True" or "TopK" in imported.cut_off


def agreed_head(head: Postprocess | None, imported: ImportedModel) -> Postprocess | None:
    """A head that was found in the graph, unless the export's task shows it to be a false find."""
    task = _task(imported)
    if head is None or task not in _BOX_TASKS:
        return head
    if head.head == "classify" or task == "obb":
        return None
    # Boxes and scores that were cut apart look like an SSD's.
    return replace(head, head="yolov8") if head.head == "ssd" and head.table else head


def check_head(head: Postprocess, imported: ImportedModel, source: str) -> None:
    """Refuses a `--head` that the metadata contradicts."""
    if head.head == "classify" and _task(imported) in _BOX_TASKS:
        raise UsageError(
            f"{source} is a detector, so this row holds no classes' scores: keep the model's own "
            "table of decoded boxes as the output, or use --head raw"
        )
    if head.head not in ULTRALYTICS_HEADS:
        return
    if _task(imported) == "obb":
        raise UsageError(
            f"{source} gives rotated boxes, which --head {head.head} would read without their "
            "angles: use --head raw"
        )
    if not head.labels and (classes := stated_classes(imported)) not in (None, head.classes):
        raise UsageError(
            f"{source} names {classes} classes, but --head {head.head} reads {head.classes} in "
            "these outputs. Keep the model's own table of decoded boxes as the output, or give "
            f"--labels if it does have {head.classes} classes"
        )


def with_own_selection(head: Postprocess, imported: ImportedModel) -> Postprocess:
    """The head, choosing boxes as the top-k that ends an end-to-end export does."""
    if head.head != "yolov8" or head.table is None or not is_end_to_end(imported):
        return head
    if head.table.form == "centres" and imported.metadata.get("end2end") != "True":
        return head  # A top-k after the usual table only shortens the list to be suppressed.
    # One top-k ranks the boxes by their best class. A second ranks all their classes.
    return replace(head, one_to_one=True, every_class=imported.cut_off.count("TopK") != 1)


def _task(imported: ImportedModel) -> str | None:
    """The task, if the metadata has the keys that Ultralytics' exporter writes."""
    metadata = imported.metadata
    theirs = metadata.get("author") == "Ultralytics" or metadata.keys() >= {"names", "imgsz"}
    return metadata.get("task") if theirs else None
