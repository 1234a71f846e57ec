import base64
import io
import re
import shlex
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

import napari_hosvd as nh
from napari_hosvd.provenance import create_provenance
from napari_hosvd.reporting import preview

MARKUP = "<b onclick='x'>&amp; #1 50%"


class Page(HTMLParser):
    """The elements and the text of an HTML file."""

    def __init__(self, path):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def list_values(self, attribute):
        return [attributes[attribute] for _, attributes in self.elements if attribute in attributes]

    def read_image(self, description):
        (uri,) = (item["src"] for _, item in self.elements if item.get("alt") == description)
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))))


def test_report_is_self_contained_and_shows_result(run_cli, write_scan):
    write_scan("t1.nii")
    assert run_cli("denoise t1.nii out.nii --report report.html").status == 0
    page = Page("report.html")
    assert all(source.startswith("data:image/png") for source in page.list_values("src"))
    assert page.list_values("href") == []
    assert "No check found a problem" in page.text
    assert "denoised with napari-hosvd" in page.text
    for column, name in (("Input", "t1.nii"), ("Result", "out.nii")):
        expected = nh.load(name).data[11, ::-1, ::-1]
        image = page.read_image(f"{column}, Axial slice 11")
        assert np.corrcoef(image.ravel(), expected.ravel())[0, 1] > 0.999


@pytest.mark.parametrize("options", ["--ranks 1,1,1", "--ranks 1,1,1 --sigma 200", "--sigma 200"])
def test_report_warns_of_removed_anatomy(options, run_cli, write_scan):
    write_scan("t1.nii")
    process = run_cli(f"denoise t1.nii out.nii {options} --report report.html")
    assert "residual contains anatomy" in Page("report.html").text
    assert "residual contains anatomy" in process.err


def test_report_measures_mean_change(run_cli, write_scan):
    write_scan("t1.nii")
    run_cli("denoise t1.nii out.nii --sigma 40 --noise rician --report report.html")
    before, after = (nib.load(name).get_fdata() for name in ("t1.nii", "out.nii"))
    is_bright = after > after.mean()
    change = float(re.search(r"Mean intensity\s+(\S+)%", Page("report.html").text)[1])
    assert change < -1
    assert change == pytest.approx(
        100 * (after[is_bright].sum() / before[is_bright].sum() - 1), abs=0.01
    )


def test_report_escapes_text_and_omits_identifiers(run_cli, write_scan):
    write_scan("t1.nii")
    volume = nh.load("t1.nii")
    volume.header["descrip"] = "Quimby"
    nh.save("Quimby.nii", volume.data.copy(), like=volume, provenance=create_provenance(MARKUP))
    Path("Quimby.json").write_text('{"PatientName": "Quimby"}')
    name = shlex.quote("a&amp;'b.nii")
    assert run_cli(f"denoise Quimby.nii {name} --ranks 3,3,3 --report report.html").status == 0
    page = Page("report.html")
    assert MARKUP in page.text
    assert "a&amp;'b.nii" in page.text
    assert page.list_values("onclick") == []
    assert "Quimby" not in page.text
    assert str(Path.cwd()) not in page.text


@pytest.mark.parametrize(
    ("shape", "caption"),
    [
        ((30, 20), "Image"),
        ((30, 4, 30), "Axial slice 3"),
        ((12, 13, 14, 5), "Residual per volume"),
        ((10, 11, 12, 3, 2), "Residual per volume"),
    ],
)
def test_report_handles_shapes_and_nan(shape, caption, run_cli, write_scan):
    write_scan("finite.nii", shape=shape)
    data = nib.load("finite.nii").get_fdata()
    data[:3] = np.nan
    write_scan("scan.nii", data=data)
    assert run_cli("denoise scan.nii out.nii --sigma 5 --report report.html").status == 0
    page = Page("report.html")
    assert caption in page.text
    assert not re.search(r"\bnan\b", " ".join([page.text, *page.list_values("points")]))


def test_report_handles_constant_image(run_cli, write_scan):
    write_scan("zeros.nii", data=np.zeros((12, 12, 12)))
    process = run_cli("denoise zeros.nii out.nii --report report.html")
    assert process.status == 0
    assert "+0.00%" in Page("report.html").text


def test_report_reads_central_block_of_lazy_data(run_cli, write_scan, monkeypatch):
    monkeypatch.setattr(preview, "_MAX_LAZY_VOXELS", 3000)
    write_scan("t1.nii")
    nh.save("t1.zarr", nh.load("t1.nii"))
    assert run_cli("denoise t1.zarr out.zarr --ranks 3,3,3 --report report.html").status == 0
    page = Page("report.html")
    assert "central block" in page.text
    assert page.read_image("Input, Axial slice 10").shape == (12, 20)


def test_batch_index_links_every_report(run_cli, write_scan, read_rows):
    names = ["a&amp; #1 50%/t1.nii", "index.nii"]
    for name in names:
        write_scan(f"in/{name}")
    # Diagonal bands need more than 3 ranks, so their edges remain in the residual.
    bands = np.indices((24, 22, 20)).sum(axis=0) // 7 % 2 * 100.0
    write_scan("in/textured.nii", data=bands + nib.load("in/index.nii").get_fdata())
    Path("in/broken.nii").write_text("not a scan")
    Path("in/a&lt;.txt").write_text("not a scan")
    run_cli("batch in out --ranks 3,3,3")
    page = Page("out/index.html")
    assert all(name in page.text for name in read_rows())
    table, *links = map(unquote, page.list_values("href"))
    assert table == "report.csv"
    for name, link in zip(["textured.nii", *names], links, strict=True):
        assert link == read_rows()[name]["report"]
        assert name in Page(Path("out", link)).text
