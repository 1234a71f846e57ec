import os
import shutil
import socket
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest

import napari_hosvd as nh
from napari_hosvd.batch import executors

distributed = pytest.importorskip("distributed")


def create_failure_injector(marker):
    """Return a function after which the first worker to write c.nii exits in mid-write."""

    def inject_failure():
        from napari_hosvd.batch import outputs

        save = outputs.save

        def save_or_exit(path, *arguments, **options):
            save(path, *arguments, **options)
            if path.name == "c.nii" and not marker.exists():
                marker.touch()
                os.truncate(path, 1000)
                os._exit(1)

        outputs.save = save_or_exit

    return inject_failure


def test_batch_survives_worker_death(run_cli, write_scan, tmp_path):
    clean = {name: write_scan(f"in/{name}.nii", seed) for seed, name in enumerate("abcdef")}
    nh.save("in/lazy.zarr", nh.load("in/a.nii"))
    shutil.copy(Path(pydicom.__file__).parent / "data/test_files/MR_small.dcm", "in")
    Path("in/broken.nii").write_text("not a scan")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        client.run(create_failure_injector(tmp_path / "exited"))
        process = run_cli(f"batch in out --sigma 5 --scheduler {cluster.scheduler_address}")
    assert Path("exited").exists()
    assert process.status == 1
    assert "8 done" in process.out
    assert "failed: broken.nii" in process.out
    for name, expected in clean.items():
        assert np.std(nib.load(f"out/{name}.nii").get_fdata() - expected) < 2.5
    np.testing.assert_allclose(nh.load("out/lazy.zarr").data, nh.load("out/a.nii").data, 1e-3)
    assert list(Path("out").rglob("c.nii")) == [Path("out/c.nii")]
    assert "8 already done" in run_cli("batch in out --sigma 5").out


def test_batch_names_unreachable_scheduler(run_cli, write_scan, monkeypatch):
    monkeypatch.setattr(executors, "_CONNECT_TIMEOUT", 0.3)
    write_scan("in/a.nii")
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        process = run_cli(f"batch in out --scheduler {address}")
    assert process.status == 1
    assert f"No Dask scheduler answers at '{address}'" in process.err
    assert not Path("out").exists()
