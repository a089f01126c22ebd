"""Trains a face-mask detector on your photos, compiles it, and runs it on the simulated RTL."""

import argparse
import json
import shlex
import subprocess
import sys
from pathlib import Path


def convloom(*words):
    """Run one command, showing it and its progress, and return its JSON."""
    words = [str(word) for word in words]
    print("$ convloom", shlex.join(words), flush=True)
    command = [sys.executable, "-m", "convloom", *words, "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        sys.exit(done.returncode)
    return json.loads(done.stdout)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to convloom finetune.", allow_abbrev=False
    )
    parser.add_argument("photos", help="photos with VOC XML, YOLO text or COCO JSON")
    parser.add_argument("-o", "--output", type=Path, default=Path("face_masks"), metavar="DIR")
    parser.add_argument("--model", default="zoo:resnet18", help="best: yolo-fastest-1.1.cfg")
    parser.add_argument("--size", default="448x640", help="small faces need a large input")
    parser.add_argument("--board", default="pynq-z2")
    parser.add_argument("--backend", default="rtl", help="rtl, sim or board")
    flags, training = parser.parse_known_args()
    flags.output.mkdir(parents=True, exist_ok=True)
    model, program = flags.output / "face_masks.onnx", flags.output / "face_masks.loom"

    training += ["--size", flags.size]
    trained = convloom("finetune", flags.model, flags.photos, "-o", model, *training)
    calibration, test = trained["calibration"], trained["splits"]["test"]
    convloom("compile", model, "--board", flags.board, "--calibration", calibration, "-o", program)
    score = convloom("eval", program, test)
    print(f"mAP@0.5 on {score['images']} test photos in int8: {score['map50']:.1%}")
    for name, average in score["ap50"].items():
        precision, recall = score["precision"][name], score["recall"][name]
        print(f"  {name}: AP@0.5 {average:.1%}, precision {precision:.1%}, recall {recall:.1%}")

    photo = json.loads(Path(test).read_text("utf-8"))["images"][0]["file_name"]
    pictures = flags.output / f"annotated-{flags.backend}"
    (found,) = convloom("run", program, photo, "--backend", flags.backend, "-o", pictures)[
        "results"
    ]
    (expected,) = convloom("run", program, photo, "--backend", "reference")["results"]
    print(f"{photo}: {len(found['boxes'])} boxes, drawn in {pictures}")
    if found["boxes"] != expected["boxes"]:
        sys.exit(f"The result on {flags.backend} differs from the reference's: {expected}")
    print(f"The result on {flags.backend} agrees with the reference.")


if __name__ == "__main__":
    main()
