import multiprocessing
import os
import subprocess
import sys
import threading
import time

import dask
import psutil
import pytest

from napari_hosvd import Cancelled, memory
from napari_hosvd.dask_progress import compute_with_progress

MB = 10**6
V2_FILES = {
    "slurm/memory.max": 90 * MB,
    "slurm/memory.current": 50 * MB,
    "slurm/memory.stat": f"anon {30 * MB}\nactive_file {5 * MB}\ninactive_file {15 * MB}",
    "slurm/job/memory.max": "max",
    "other/memory.max": MB,
}
V1_FILES = {
    "memory/memory.limit_in_bytes": 2**63 - 4096,
    "memory/slurm/job/memory.limit_in_bytes": 90 * MB,
    "memory/slurm/job/memory.usage_in_bytes": 50 * MB,
    "memory/slurm/job/memory.stat": f"total_rss {30 * MB}\ntotal_inactive_file {20 * MB}",
}
CONTAINER_FILES = {"memory.max": 90 * MB, "memory.current": 30 * MB}

FORK_SCRIPT = """
import multiprocessing, dask.array as da, numpy as np, torch, napari_hosvd as nh

def denoise_all():
    data = np.random.default_rng(0).normal(size=(48, 40, 40)).astype("f4")
    patches = nh.denoise_patches(data, sigma=1).data
    lazy = nh.one_step_hosvd(da.from_array(data, 20), (3, 3, 3))
    return np.array([nh.ssim(patches, data), np.linalg.norm(lazy.core)])

torch.set_num_threads(2)
torch.ones(2**22).exp().sum()  # starts OpenMP's threads
context = multiprocessing.get_context("fork")
with context.Pool(1) as pool:
    before_import = pool.apply_async(denoise_all).get(100)
expected = denoise_all()
with context.Pool(1) as pool:
    after_use = pool.apply_async(denoise_all).get(100)
np.testing.assert_allclose([before_import, after_use], [expected] * 2, rtol=1e-3)
"""


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux has cgroups")
@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/slurm/job/step", V2_FILES),
        ("5:cpu,cpuacct:/other\n4:memory:/slurm/job/step\n0::/", V1_FILES),
        ("0::/docker/unmounted", CONTAINER_FILES),
    ],
)
def test_get_available_bytes_follows_own_cgroup(membership, files, tmp_path, monkeypatch):
    for name, content in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    assert memory.get_available_bytes() == 60 * MB


@pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods() or sys.platform == "darwin",
    reason="forking is unavailable or unsafe",
)
def test_forked_worker_matches_parent():
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.run(
        [sys.executable, "-c", FORK_SCRIPT], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr


@pytest.fixture(params=["threads", "synchronous", "distributed"])
def scheduler(request):
    if request.param != "distributed":
        with dask.config.set(scheduler=request.param):
            yield
        return
    distributed = pytest.importorskip("distributed")
    options = {"processes": False, "threads_per_worker": 2, "dashboard_address": None}
    with distributed.Client(n_workers=1, host="127.0.0.1", protocol="tcp", **options):
        yield


@pytest.mark.usefixtures("scheduler")
def test_compute_with_progress_reports_on_calling_thread():
    reports = []

    def record_progress(done, total):
        reports.append((done, total, threading.get_ident()))

    tasks = [dask.delayed(pow)(index, 2) for index in range(4)]
    assert compute_with_progress(*tasks, progress=record_progress) == (0, 1, 4, 9)
    assert reports[-1][0] == reports[-1][1]
    assert {thread for *_, thread in reports} == {threading.get_ident()}


@pytest.mark.usefixtures("scheduler")
def test_compute_with_progress_waits_for_cancelled_tasks(tmp_path):
    @dask.delayed
    def write_file(index):
        (tmp_path / f"{index}.started").touch()
        time.sleep(0.05)
        (tmp_path / f"{index}.finished").touch()

    def cancel_after_first_task(done, total):
        if done:
            raise Cancelled

    with pytest.raises(Cancelled):
        compute_with_progress(*map(write_file, range(200)), progress=cancel_after_first_task)
    assert len([*tmp_path.glob("*.started")]) == len([*tmp_path.glob("*.finished")]) < 200
