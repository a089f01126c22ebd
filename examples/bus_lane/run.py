"""Trains a bus-lane classifier on your photos, compiles it, and checks it on the simulated RTL."""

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
    parser.add_argument("photos", help="a folder with a folder for each class: bus/ and other/")
    parser.add_argument("-o", "--output", type=Path, default=Path("bus_lane"), metavar="DIR")
    parser.add_argument("--model", default="zoo:resnet50")
    parser.add_argument("--board", default="zcu102")
    parser.add_argument("--backend", default="rtl", help="rtl, sim or board")
    flags, training = parser.parse_known_args()
    flags.output.mkdir(parents=True, exist_ok=True)
    model, program = flags.output / "bus_lane.onnx", flags.output / "bus_lane.loom"

    trained = convloom("finetune", flags.model, flags.photos, "-o", model, *training)
    calibration, test = trained["calibration"], trained["splits"]["test"]
    convloom("compile", model, "--board", flags.board, "--calibration", calibration, "-o", program)
    score = convloom("eval", program, test)
    print(f"Accuracy on {score['images']} test photos in int8: {score['top1']:.1%}")
    for name, answers in score["confusion"].items():
        precision, recall = score["precision"][name], score["recall"][name]
        print(f"  {name}: precision {precision:.1%}, recall {recall:.1%}, taken for {answers}")

    photo = Path(test).read_text("utf-8").split("\n")[0].rpartition(" ")[0].strip('"')
    pictures = flags.output / f"annotated-{flags.backend}"
    (found,) = convloom("run", program, photo, "--backend", flags.backend, "-o", pictures)[
        "results"
    ]
    (expected,) = convloom("run", program, photo, "--backend", "reference")["results"]
    best = found["labels"][0]
    print(f"{photo}: {best['label']} ({best['score']:.1%}), drawn in {pictures}")
    same = [each["index"] for each in found["labels"]] == [e["index"] for e in expected["labels"]]
    if not same or abs(best["score"] - expected["labels"][0]["score"]) > 1e-5:
        sys.exit(f"The result on {flags.backend} differs from the reference's: {expected}")
    print(f"The result on {flags.backend} agrees with the reference.")


if __name__ == "__main__":
    main()
