"""GGUF model files: their tensors, and NumPy functions on those for use inside kernels."""

from lanewise.gguf.header import GgufError
from lanewise.gguf.model import load
from lanewise.gguf.products import dequantize, matmul

__all__ = ["GgufError", "dequantize", "load", "matmul"]
