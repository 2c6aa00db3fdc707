"""Offline model tools: INT8 and FP16 conversion, parity checks and evaluation, without torch."""
