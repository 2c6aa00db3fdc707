"""Export MegadetectorLite from the zamba package to ONNX. Usage: export_detector.py OUT"""

import sys
from pathlib import Path

from fieldshot.train.detector.data.teacher import TEACHER_INPUT_SIDE, export_teacher

if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(export_teacher(TEACHER_INPUT_SIDE))
