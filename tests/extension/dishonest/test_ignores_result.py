from scaling import scale


def test_only_counts():
    assert len(scale([1, 2], 2)) == 2
