"""MobileNet-SSD on a camera or a video. OpenCV, 4 or 5, only reads and draws the frames."""

import argparse

import cv2

import convloom

LABELS = """background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog
horse motorbike person pottedplant sheep sofa train tvmonitor"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="MobileNetSSD_deploy.prototxt, or a .loom compiled from it")
parser.add_argument("source", nargs="?", default="0", help="a camera's number, or a video")
parser.add_argument("--backend", default="cpu")
parser.add_argument("--no-window", action="store_true", help="only print what is found")
options = parser.parse_args()

model = convloom.load(options.model, mean=127.5, std=127.5, bgr=True, labels=LABELS.split())
video = cv2.VideoCapture(int(options.source) if options.source.isdigit() else options.source)
if not video.isOpened():
    parser.error(f"cannot open {options.source}")
with convloom.Session(model, backend=options.backend) as session:
    while (frame := video.read()[1]) is not None:
        for box in session.predict(frame[..., ::-1], threshold=0.4).boxes:
            left, top, right, bottom = map(round, box.xyxy)
            print(f"{box.label} {box.score:.2f} at {left},{top} to {right},{bottom}")
            cv2.rectangle(frame, (left, top), (right, bottom), (0, 255, 0), 2)
            cv2.putText(frame, box.label, (left, top + 14), cv2.FONT_HERSHEY_PLAIN, 1, (0, 255, 0))
        if not options.no_window:
            cv2.imshow("MobileNet-SSD", frame)
            if cv2.waitKey(1) in (27, ord("q")):
                break
