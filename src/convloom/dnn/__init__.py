"""OpenCV 4's `cv2.dnn`, on convloom's importers and back ends. It needs no OpenCV itself."""

from __future__ import annotations

from convloom.dnn import constants
from convloom.dnn.blobs import (
    Image2BlobParams,
    blobFromImage,
    blobFromImages,
    blobFromImagesWithParams,
    blobFromImageWithParams,
    imagesFromBlob,
)
from convloom.dnn.constants import *  # noqa: F403
from convloom.dnn.installing import install, registerLayer, unregisterLayer
from convloom.dnn.layer import Layer
from convloom.dnn.models import (
    ClassificationModel,
    DetectionModel,
    KeypointsModel,
    Model,
    SegmentationModel,
)
from convloom.dnn.net import Net
from convloom.dnn.reading import (
    readNet,
    readNetFromCaffe,
    readNetFromDarknet,
    readNetFromModelOptimizer,
    readNetFromONNX,
    readNetFromTensorflow,
    readNetFromTFLite,
    readNetFromTorch,
)
from convloom.dnn.suppression import NMSBoxes, NMSBoxesBatched
from convloom.dnn.targets import getAvailableTargets

__all__ = [
    "ClassificationModel",
    "DetectionModel",
    "Image2BlobParams",
    "KeypointsModel",
    "Layer",
    "Model",
    "NMSBoxes",
    "NMSBoxesBatched",
    "Net",
    "SegmentationModel",
    "blobFromImage",
    "blobFromImageWithParams",
    "blobFromImages",
    "blobFromImagesWithParams",
    "getAvailableTargets",
    "imagesFromBlob",
    "install",
    "readNet",
    "readNetFromCaffe",
    "readNetFromDarknet",
    "readNetFromModelOptimizer",
    "readNetFromONNX",
    "readNetFromTFLite",
    "readNetFromTensorflow",
    "readNetFromTorch",
    "registerLayer",
    "unregisterLayer",
]
__all__ += [name for name in vars(constants) if name.startswith("DNN_")]
