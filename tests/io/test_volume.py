"""The checksum, kind, b-values, coordinates and resampling of a volume."""

import hashlib
import itertools

import nibabel as nib
import numpy as np
import pytest
from nibabel.processing import resample_from_to

import napari_hosvd as nh
from napari_hosvd.io.resampling import resample_to_grid

VOXELS = np.random.default_rng(0).random((8, 9, 10), np.float32)
AFFINE = np.array([[0, 0, 2.0, -9], [-1, 0, 0, 8], [0, 3, 0, -7], [0, 0, 0, 1]])


@pytest.fixture
def create_volume(tmp_path):
    counter = itertools.count()

    def create(voxels, affine=AFFINE, stem=None):
        path = tmp_path / f"{stem or next(counter)}.nii"
        nib.Nifti1Image(voxels, affine).to_filename(path)
        return nh.load(path)

    return create


def test_save_records_source_checksum(create_volume):
    volume = create_volume(VOXELS)
    expected = hashlib.sha256(volume.path.read_bytes()).hexdigest()
    result = nh.load(nh.save(volume.path, volume.data + 1, like=volume))
    assert volume.checksum == result.provenance["source_checksum"] == expected
    copy = nh.load(nh.save(volume.path.with_name("copy.nii"), result))
    assert copy.provenance == result.provenance


def test_checksum_is_none_after_source_changes(create_volume):
    volume = create_volume(VOXELS, stem="a")
    create_volume(VOXELS[1:], stem="a")
    assert volume.checksum is None


@pytest.mark.parametrize("name", ["a.hdr", "a.mhd", "a.zarr"])
def test_checksum_covers_voxel_files(tmp_path, name):
    checksums = [nh.load(nh.save(tmp_path / name, VOXELS + n)).checksum for n in (0, 1, 0)]
    assert checksums[0] == checksums[2] != checksums[1]


@pytest.mark.parametrize(
    ("stem", "dtype", "expected"),
    [
        ("aparc+aseg", np.int16, "labels"),
        ("sub-01_dseg", np.float32, "intensity"),
        ("sub-01_part-phase_bold", np.int16, "phase"),
        ("arterial_phase", np.int16, "intensity"),
        ("asl_label", np.int16, "intensity"),
    ],
)
def test_kind_follows_naming_conventions(create_volume, stem, dtype, expected):
    assert create_volume((100 * VOXELS).astype(dtype), stem=stem).kind == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"0 1000 2000\n", [0, 1000, 2000]),
        (b"\xef\xbb\xbf0\r\n1e3\r\n2000.0\r\n", [0, 1000, 2000]),
        (b"0 1000", None),
        (b"b-values", None),
    ],
)
def test_b_values(create_volume, tmp_path, content, expected):
    (tmp_path / "dwi.bval").write_bytes(content)
    np.testing.assert_array_equal(
        create_volume(np.ones((2, 2, 2, 3)), stem="dwi").b_values, expected
    )


@pytest.mark.parametrize("shape", [(8, 9, 10), (8, 1, 10), (4, 5, 6, 1, 3), (4, 5, 6, 2, 3)])
def test_convert_to_file_index_and_world(create_volume, shape):
    voxels = np.random.default_rng(0).random(shape)
    volume = create_volume(voxels)
    for index in itertools.islice(np.ndindex(volume.data.shape), 1, None, 17):
        file_index = volume.geometry.convert_to_file_index(index)
        assert voxels[file_index] == volume.data[index]
        expected = nib.affines.apply_affine(AFFINE, file_index[:3])
        assert volume.geometry.convert_to_world(index) == pytest.approx(expected)


@pytest.mark.parametrize("is_labels", [False, True])
def test_resample_to_grid_matches_nibabel(create_volume, is_labels):
    voxels = (9 * VOXELS).astype(np.uint8) + 1 if is_labels else VOXELS
    rotation = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.2, 0, 0.1), (3.3, 0, 0))
    source, like = create_volume(voxels), create_volume(np.ones((7, 8, 9, 2)), rotation @ AFFINE)
    actual = resample_to_grid(source, like, is_labels)
    image = resample_from_to(
        nib.load(source.path), ((7, 8, 9), like.affine), order=int(not is_labels), cval=0
    )
    expected = nib.as_closest_canonical(image).get_fdata().T
    assert actual.dtype == voxels.dtype
    assert 0.3 < (expected > 0).mean() < 0.9
    np.testing.assert_allclose(actual[expected > 0], expected[expected > 0], atol=1e-5)
    assert (actual == 0 if is_labels else np.isnan(actual)).any()


def test_resample_to_grid_shifts_mask_of_same_shape(create_volume):
    scan = create_volume(VOXELS, np.eye(4))
    mask = create_volume(
        np.ones(VOXELS.shape, np.uint8), nib.affines.from_matvec(np.eye(3), (0, 0, 4))
    )
    resampled = resample_to_grid(mask, scan, is_labels=True)
    assert (resampled[:4].max(), resampled[4:].min()) == (0, 1)


def test_resample_to_grid_returns_data_on_same_grid(create_volume, tmp_path):
    scan = create_volume(VOXELS)
    for other in (create_volume(VOXELS), nh.load(nh.save(tmp_path / "bare.nii", scan.data))):
        assert resample_to_grid(other, scan) is other.data


@pytest.mark.parametrize(
    ("affine", "cause"),
    [(None, "does not state its position"), (AFFINE + 999 * np.eye(4, k=3), "outside the field")],
)
def test_resample_to_grid_rejects_unknown_alignment(create_volume, affine, cause):
    with pytest.raises(nh.InputError, match=cause):
        resample_to_grid(create_volume(VOXELS, affine), create_volume(VOXELS), is_labels=True)
