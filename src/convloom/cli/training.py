"""Prints what `convloom finetune` reports."""

from __future__ import annotations

from collections import Counter

from convloom.cli.console import say, say_table
from convloom.cli.text import counted, shell_path
from convloom.datasets import ClassifierScore, DetectorScore
from convloom.training.results import Finetuned
from convloom.vision.postprocess import DEFAULT_THRESHOLD


def say_result(result: Finetuned) -> None:
    """The split, the scores on the test photos, and the commands that come next."""
    say("Photos: " + ", ".join(f"{count} {name}" for name, count in result.photos.items()))
    if kinds := Counter(finding.kind for finding in result.left_out):
        say("Left out: " + ", ".join(f"{kind} ({count})" for kind, count in kinds.items()))
    say()
    if score := result.test or result.val:
        photos = counted(score.images, "test photo" if result.test else "validation photo")
        if isinstance(score, ClassifierScore):
            _say_classes(score)
            say(f"{photos} in {result.precision}: accuracy {score.top1:.2%}")
        else:
            _say_boxes(score)
            say(
                f"{photos} in {result.precision}: mAP@0.5 {score.map50:.2%}, mAP@0.5:0.95 "
                f"{score.map:.2%}. Precision and recall are of scores above {DEFAULT_THRESHOLD}"
            )
        say()
    say(f"Wrote {result.output}, with its splits, curves and report in {result.folder}. Next:")
    photos = shell_path(result.calibration)
    scales = f" --calibration {photos}" if result.precision == "float" else ""
    say(f"  convloom compile {shell_path(result.output)} --board BOARD{scales} -o net.loom")
    if result.test:
        say(f"  convloom eval net.loom {shell_path(result.splits['test'])}")


def _say_classes(score: ClassifierScore) -> None:
    """Each class's precision and recall, and then its row of the confusion matrix."""
    answers = dict.fromkeys([*score.confusion, *(a for r in score.confusion.values() for a in r)])
    say_table(
        ["class", ">precision", ">recall", *(f">as {answer}" for answer in answers)],
        (
            [name, f"{score.precision[name]:.1%}", f"{score.recall[name]:.1%}"]
            + [str(row.get(answer, 0)) for answer in answers]
            for name, row in score.confusion.items()
        ),
    )
    say()


def _say_boxes(score: DetectorScore) -> None:
    columns = score.precision, score.recall, score.ap50, score.ap
    say_table(
        ["class", ">objects", ">precision", ">recall", ">AP@0.5", ">AP@0.5:0.95"],
        (
            [name, str(count), *(f"{column[name]:.1%}" for column in columns)]
            for name, count in score.objects.items()
        ),
    )
    say()
