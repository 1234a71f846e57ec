import numpy as np
import pytest

from napari_hosvd.errors import InputError
from napari_hosvd.io.settings_file import MAX_BYTES, read_settings, write_settings
from napari_hosvd.settings import Settings


@pytest.mark.parametrize(
    "settings",
    [Settings(), Settings(ranks=(3, 4, 5)), Settings(method="patch", sigma=np.float32(2.5))],
)
def test_read_settings_round_trip(settings, tmp_path):
    write_settings(tmp_path / "settings.json", settings.to_dict())
    assert Settings.from_dict(read_settings(tmp_path / "settings.json")) == settings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_read_settings_accepts_windows_encodings(encoding, tmp_path):
    path = tmp_path / "settings.json"
    path.write_text('\n{\n\t"sigma": 2.5\n}', encoding=encoding, newline="\r\n")
    assert read_settings(path) == {"sigma": 2.5}


def test_read_settings_omits_null(tmp_path):
    path = tmp_path / "settings.json"
    path.write_text('{"noise": "rician", "sigma": 2.5, "ranks": [3, 4], "device": null}')
    expected = Settings(noise="rician", sigma=2.5, ranks=(3, 4))
    assert Settings.from_dict(read_settings(path)) == expected


def test_read_settings_rejects_nan(tmp_path):
    (tmp_path / "settings.json").write_text('{"sigma": NaN}')
    with pytest.raises(InputError, match="sigma must be a number"):
        Settings.from_dict(read_settings(tmp_path / "settings.json"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "line 1"),
        (b'{\n"sigma": 2,5}', "line 2"),
        (b"[65, 65, 65]", "one object"),
        (b'{"sigma": 1, "sigma": 2}', "two different values"),
        (b"\x1f\x8b\x08\xff\xfe", "decode"),
        (b"[" * 100_000, "as JSON"),
        (b" " * (MAX_BYTES + 1), "larger than 1 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_settings_reports_cause(content, cause, tmp_path):
    path = tmp_path / "settings.json"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=rf"settings\.json.*{cause}"):
        read_settings(path)
