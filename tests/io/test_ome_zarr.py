import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import zarr

import napari_hosvd as nh

DATA = np.arange(4 * 6 * 8, dtype=np.float32).reshape(4, 6, 8)


def write_microscopy(path, version):
    group = zarr.open_group(path, mode="w", zarr_format=version)
    datasets = []
    for level, step in enumerate((1, 2)):
        group.create_array(f"s{level}", data=DATA[None, None, :, ::step, ::step].copy())
        steps = [
            {"type": "scale", "scale": [1, 1, 5, 2 * step, 2 * step]},
            {"type": "translation", "translation": [0, 0, 100, 0, 0]},
        ]
        datasets.append({"path": f"s{level}", "coordinateTransformations": steps})
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    image = {"multiscales": [{"axes": axes, "datasets": datasets}]}
    group.attrs.update(image if version == 2 else {"ome": image})


@pytest.mark.parametrize("version", [2, 3])
def test_load_opens_foreign_pyramid_lazily(tmp_path, version):
    write_microscopy(tmp_path / "in.zarr", version)
    volume = nh.load(tmp_path / "in.zarr")
    assert isinstance(volume.data, da.Array)
    assert volume.spacing == pytest.approx((0.005, 0.002, 0.002))
    assert volume.geometry.origin == pytest.approx((0.1, 0, 0))
    group = zarr.open_group(nh.save(tmp_path / "out.ome.zarr", volume), mode="r")
    (image,) = group.attrs["multiscales"]
    assert [(axis["name"], axis["unit"]) for axis in image["axes"]] == [
        (n, "millimeter") for n in "zyx"
    ]
    for step, level in zip((1, 2), image["datasets"], strict=True):
        np.testing.assert_array_equal(group[level["path"]], DATA[:, ::step, ::step])
        scale = level["coordinateTransformations"][0]["scale"]
        assert scale == pytest.approx([0.005, 0.002 * step, 0.002 * step])


def test_load_opens_plain_arrays(tmp_path):
    group = zarr.open_group(tmp_path / "store", mode="w")
    group.create_array("raw", data=DATA, chunks=(1, 3, 4))
    for path in (tmp_path / "store", tmp_path / "store" / "raw"):
        assert nh.load(path).data.chunksize == (1, 3, 4)
        np.testing.assert_array_equal(nh.load(path).data, DATA)
    group.create_array("mask", data=DATA)
    with pytest.raises(nh.InputError, match="mask, raw"):
        nh.load(tmp_path / "store")


def test_load_rejects_corrupt_chunk_on_access(tmp_path):
    nh.save(tmp_path / "a.zarr", DATA)
    (tmp_path / "a.zarr/0/0/0/0").write_text("damaged")
    volume = nh.load(tmp_path / "a.zarr")
    with pytest.raises(nh.InputError, match=r"a\.zarr: it is damaged"):
        nh.denoise(volume.data, ranks=(2, 2, 2))


def test_save_replaces_its_source_store(tmp_path):
    volume = nh.load(nh.save(tmp_path / "a.zarr", da.from_array(DATA, 2)))
    nh.save(tmp_path / "a.zarr", volume.data[::-1] + 1, like=volume)
    reloaded = nh.load(tmp_path / "a.zarr").data
    np.testing.assert_array_equal(reloaded, DATA[::-1] + 1)
    assert reloaded.name != volume.data.name
    assert [path.name for path in tmp_path.iterdir()] == ["a.zarr"]


def test_save_keeps_old_store_on_error(tmp_path):
    nh.save(tmp_path / "a.zarr", DATA)
    with pytest.raises(ZeroDivisionError):
        nh.save(tmp_path / "a.zarr", da.from_array(DATA, 2).map_blocks(lambda _: 1 / 0, meta=DATA))
    np.testing.assert_array_equal(nh.load(tmp_path / "a.zarr").data, DATA)
    assert [path.name for path in tmp_path.iterdir()] == ["a.zarr"]


@pytest.mark.parametrize("name", ["thesis.zarr", "thesis.nii"])
def test_save_rejects_non_zarr_directory(tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "chapter.txt").write_text("years of work")
    with pytest.raises(nh.InputError, match=name):
        nh.save(tmp_path / name, DATA)
    assert (tmp_path / name / "chapter.txt").read_text() == "years of work"


@pytest.mark.parametrize("name", ["a.zarr", "a.nii.gz"])
def test_save_streams_lazy_array(tmp_path, name):
    lazy = da.ones((256, 256, 256), np.float32, chunks=(256, 16, 256)) + 1
    tracemalloc.start()
    try:
        with dask.config.set(num_workers=1):
            nh.save(tmp_path / name, lazy)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < lazy.nbytes / 2
    assert (np.asarray(nh.load(tmp_path / name).data) == 2).all()


def test_save_runs_on_cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    with distributed.Client(
        processes=False, protocol="tcp://", n_workers=1, host="127.0.0.1", dashboard_address=None
    ):
        persisted = (da.from_array(DATA, 3) + 1).persist()
        paths = [nh.save(tmp_path / name, persisted) for name in ("a.zarr", "a.nii.gz")]
    for path in paths:
        np.testing.assert_array_equal(nh.load(path).data, DATA + 1)


@pytest.mark.parametrize("name", ["a.zarr", "a.nii.gz"])
def test_save_is_cancellable_on_cluster(tmp_path, name):
    def cancel(done, total):
        raise nh.Cancelled

    distributed = pytest.importorskip("distributed")
    client = distributed.Client(processes=False, n_workers=1, dashboard_address=None)
    with client, pytest.raises(nh.Cancelled):
        nh.save(tmp_path / name, da.from_array(DATA, 2) + 1, progress=cancel)
    assert not list(tmp_path.iterdir())


def write_image(path, data, axes, scale):
    group = zarr.open_group(path, mode="w", zarr_format=2)
    group.create_array("0", data=data)
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": scale}]}
    group.attrs["multiscales"] = [{"axes": axes, "datasets": [level]}]
    return path


def create_spatial_axes(names, unit="millimeter"):
    return [{"name": name, "type": "space", "unit": unit} for name in names]


def test_load_orders_axes_by_name(tmp_path):
    axes = create_spatial_axes("xyz", "decimeter")
    volume = nh.load(write_image(tmp_path / "a.zarr", DATA, axes, [1, 2, 3]))
    np.testing.assert_array_equal(volume.data, DATA.T)
    assert volume.spacing == pytest.approx((300, 200, 100))


@pytest.mark.parametrize("time_count", [1, 3])
def test_save_keeps_time_and_channel_axes(tmp_path, time_count):
    data = np.random.default_rng(0).random((time_count, 2, 4, 5, 6))
    axes = [{"name": "t", "type": "time", "unit": "millisecond"}, {"name": "c", "type": "channel"}]
    axes += create_spatial_axes("zyx")
    source = nh.load(write_image(tmp_path / "a.zarr", data, axes, [2500, 1, 1, 2, 3]))
    volume = nh.load(nh.save(tmp_path / "a.nii", source))
    group = zarr.open_group(nh.save(tmp_path / "b.zarr", volume), mode="r")
    (image,) = group.attrs["multiscales"]
    start = 1 if time_count == 1 else 0
    np.testing.assert_array_equal(group["0"], data.squeeze())
    assert [axis["type"] for axis in image["axes"]] == [axis["type"] for axis in axes[start:]]
    scale = image["datasets"][0]["coordinateTransformations"][0]["scale"]
    assert scale == [2.5, 1, 1, 2, 3][start:]
    assert volume.header.get_data_shape()[3:] == (time_count, 2)[start:]


def test_load_applies_edited_scale(tmp_path):
    group = zarr.open_group(nh.save(tmp_path / "a.zarr", DATA))
    images = group.attrs["multiscales"]
    images[0]["datasets"][0]["coordinateTransformations"][0]["scale"] = [3, 2, 0.5]
    group.attrs["multiscales"] = images
    volume = nh.load(nh.save(tmp_path / "a.nii", nh.load(tmp_path / "a.zarr")))
    assert volume.spacing == volume.header.get_zooms()[::-1] == (3, 2, 0.5)
