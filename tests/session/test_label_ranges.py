import pytest

import napari_hosvd as nh
from napari_hosvd.model.label_ranges import format_labels, parse_labels


@pytest.mark.parametrize("text", ["17, 3-5, 53", " 53;17  3 - 5,", "3–5 4 17 53"])
def test_parse_labels_accepts_common_separators(text):
    assert parse_labels(text) == (3, 4, 5, 17, 53)
    assert format_labels(parse_labels(text)) == "3-5, 17, 53"


@pytest.mark.parametrize(
    "text", ["putamen", "5-3", "1.5", "-2", "1-2-3", "1" * 40, "1 " * 999 + "x"]
)
def test_parse_labels_rejects_other_text(text):
    with pytest.raises(nh.InputError, match="numbers or ranges"):
        parse_labels(text)


def test_parse_labels_rejects_huge_range():
    with pytest.raises(nh.InputError, match="more than 100,000"):
        parse_labels("1-9999999999")
