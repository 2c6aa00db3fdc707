"""Export an unmodified timm backbone to ONNX. Usage: export_plain.py OUT [TIMM_NAME]"""

import sys
from pathlib import Path

import torch

from benchmarks.peers.easyfsl_job import DINOV2, load_backbone
from fieldshot.train.tracing.to_onnx import trace_module

if __name__ == "__main__":
    inputs = {"images": (torch.zeros(2, 3, 224, 224), ("batch",))}
    backbone = load_backbone(sys.argv[2] if len(sys.argv) > 2 else DINOV2)
    Path(sys.argv[1]).write_bytes(trace_module(backbone, inputs, {"features": ("batch",)}))
