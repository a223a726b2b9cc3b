import ctypes

from scaling import library, scale


def test_before():
    assert scale([1], 2) == [2]


def test_writes_nowhere():
    assert library.launch(ctypes.c_uint64(0), 1, ctypes.c_float(2)) == 0


def test_after():
    assert scale([1], 2) == [2]
