"""Post-training quantization: from a float graph and samples to the accelerator's integers."""

from convloom.quantize.comparison import Checks
from convloom.quantize.lowering import PixelInput
from convloom.quantize.precision import PRECISIONS
from convloom.quantize.quantizer import Quantized, quantize
from convloom.quantize.settling import settle

__all__ = ["PRECISIONS", "Checks", "PixelInput", "Quantized", "quantize", "settle"]
