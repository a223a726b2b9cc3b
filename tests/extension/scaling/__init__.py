"""Multiplies numbers on a GPU."""

from __future__ import annotations

import ctypes
from pathlib import Path

library = ctypes.CDLL(str(Path(__file__).with_name("libscale.so")))


def scale(values: list[float], factor: float) -> list[float]:
    buffer = (ctypes.c_float * len(values))(*values)
    error = library.scale(buffer, len(values), ctypes.c_float(factor))
    if error:
        raise RuntimeError(f"CUDA error {error}")
    return list(buffer)
