import pytest
from scaling import scale


@pytest.mark.parametrize("factor", [2, -1])
def test_scales(factor):
    assert scale([1, 2, 3], factor) == [factor, 2 * factor, 3 * factor]


def test_has_a_name():
    assert scale.__name__ == "scale"


@pytest.mark.skip(reason="it needs two GPUs")
def test_on_two_gpus():
    raise NotImplementedError
