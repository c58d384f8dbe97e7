"""Networks as ONNX files, and questions about them as VNN-LIB queries."""

from .onnx_file import export_onnx, file_form, onnx_bytes
from .queries import query_files
from .twin import twin_network

__all__ = ["export_onnx", "file_form", "onnx_bytes", "query_files", "twin_network"]
