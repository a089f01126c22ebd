"""The layers of Caffe's SSD fork, with the keys that OpenCV has added."""

from __future__ import annotations

from convloom.graph.ops.detection import DetectionOutput, Pair, prior_boxes, prior_sizes
from convloom.graph.ops.layout import map_shape
from convloom.importers.caffe.call import Call, Importer
from convloom.importers.caffe.prototxt import Block


def _pairs(keys: Block, first: str, second: str) -> list[Pair]:
    firsts, seconds = keys.numbers(first), keys.numbers(second)
    if len(firsts) != len(seconds):
        raise keys.fault(first, f"must be given as often as {second}")
    return list(zip(firsts, seconds, strict=True))


def _prior_box(call: Call) -> str:
    keys, flip = call.keys, call.keys.flag("flip", True)
    cells, image = (map_shape(call.net.type(call.input(index)))[2:] for index in (0, 1))
    side = keys.integer("img_size", 0, least=0)
    height = keys.integer("img_h", side, least=0) or image[0]
    width = keys.integer("img_w", side, least=0) or image[1]
    step = keys.number("step", 0)
    down = keys.number("step_h", step) or height / cells[0]
    across = keys.number("step_w", step) or width / cells[1]
    sizes = _pairs(keys, "width", "height") or prior_sizes(
        keys.numbers("min_size"), keys.numbers("max_size"), keys.numbers("aspect_ratio"), flip
    )
    priors = prior_boxes(
        cells,
        (height, width),
        sizes,
        keys.numbers("variance") or (0.1,),
        steps=(down, across),
        offsets=_pairs(keys, "offset_h", "offset_w") or [(keys.number("offset", 0.5),) * 2],
        clip=keys.flag("clip", True),
        normalized=keys.flag("normalized_bbox", True),
    )
    return call.net.emit(priors)


def _detection_output(call: Call) -> str:
    keys, nms = call.keys, call.keys.block("nms_param")
    classes, normalized = keys.integer("num_classes"), keys.flag("normalized_bbox", True)
    top_k, keep = nms.integer("top_k", -1, least=-1), keys.integer("keep_top_k", -1, least=-1)
    if keep == -1:
        priors = call.shape(2)[-1] // 4
        keep = classes * (min(top_k, priors) if top_k > 0 else priors)
    clip_to: Pair | None = (1.0, 1.0) if keys.flag("clip", False) else None
    # A fourth bottom is the image, which Caffe only draws on.
    if len(call.bottoms) == 4 or (clip_to and not normalized):
        _, _, height, width = map_shape(call.net.type(call.input(3)))
        clip_to = (width - 1.0, height - 1.0) if clip_to and not normalized else clip_to
    op = DetectionOutput(
        classes,
        keep,
        nms.number("nms_threshold", 0.3),
        keys.number("confidence_threshold", 0),
        top_k,
        background=keys.integer("background_label_id", 0, least=-1),
        share_location=keys.flag("share_location", True),
        centre_size=keys.choice("code_type", "CORNER", "CENTER_SIZE", first=1) == "CENTER_SIZE",
        variance_in_offsets=keys.flag("variance_encoded_in_target", False),
        y_first=keys.flag("loc_pred_transposed", False),
        normalized=normalized,
        clip_to=clip_to,
        group_by_class=keys.flag("group_by_classes", False),
        eta=nms.number("eta", 1),
    )
    return call.net.emit(op, call.input(0), call.input(1), call.input(2))


IMPORTERS: dict[str, Importer] = {"DetectionOutput": _detection_output, "PriorBox": _prior_box}
