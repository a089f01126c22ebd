"""Small Caffe models, written in the real file formats."""

import numpy as np

from convloom.importers.caffe.caffemodel import write_caffemodel
from convloom.zoo.seeded_caffe import write_seeded_caffemodel


def layer(kind, keys="", bottoms="x", tops="y", name=None):
    """One layer's text. `keys` is `block_name key: value ...`, without the braces."""
    block, _, inner = keys.partition(" ")
    links = [f'bottom: "{b}"' for b in bottoms.split()] + [f'top: "{t}"' for t in tops.split()]
    parameters = f"{block}_param {{ {inner} }}" if block else ""
    name = name or tops.split()[0]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(links)} {parameters} }}\n'


def write_caffe(folder, layers, shape=(4, 9, 11), blobs=None):
    """net.prototxt, with an input x, and its weights: seeded unless `blobs` lists them by layer."""
    path = folder / "net.prototxt"
    sizes = " ".join(f"dim: {size}" for size in (1, *shape))
    path.write_text(f'input: "x" input_shape {{ {sizes} }}\n{"".join(layers)}')
    if blobs is None:
        write_seeded_caffemodel(path, path.with_suffix(".caffemodel"))
    else:
        arrays = [(name, list(map(np.float32, arrays))) for name, arrays in blobs.items()]
        write_caffemodel(path.with_suffix(".caffemodel"), arrays)
    return path


def opencv_caffe(prototxt, weights=None):
    """OpenCV's net, with plain convolutions."""
    import cv2

    net = cv2.dnn.readNetFromCaffe(
        str(prototxt), str(weights or prototxt.with_suffix(".caffemodel"))
    )
    net.enableWinograd(False)
    return net
