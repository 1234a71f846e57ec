import json
import shutil
import subprocess
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import napari_hosvd as nh
from napari_hosvd.batch.bids.dataset import BidsIndex, find_stimuli
from napari_hosvd.batch.bids.names import BidsName

VOLUME, SERIES = (12, 13, 14), (12, 13, 14, 4)
DATASET_FILES = {"dataset_description.json", ".bidsignore"}
ASL_METADATA = {
    "ArterialSpinLabelingType": "PCASL",
    "BackgroundSuppression": False,
    "EchoTime": 0.01,
    "LabelingDuration": 1.8,
    "M0Type": "Separate",
    "MRAcquisitionType": "3D",
    "MagneticFieldStrength": 3,
    "PostLabelingDelay": 2.0,
    "RepetitionTimePreparation": 4,
    "TotalAcquiredPairs": 2,
}


def write_text(name, content):
    path = Path("bids", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def read_json(path):
    return json.loads(Path(path).read_text())


@pytest.fixture(autouse=True)
def dataset(run_cli):
    write_text("dataset_description.json", {"Name": "Generated", "BIDSVersion": "1.10.0"})


@pytest.fixture
def full_dataset(write_scan, write_complex_scan):
    """A valid dataset with each kind of inheritance, table and companion image."""
    write_scan("bids/sub-01/anat/sub-01_T1w.nii.gz", shape=VOLUME)
    dwi = "bids/sub-01/dwi/sub-01_part-{}_dwi.nii.gz"
    write_complex_scan(dwi.format("mag"), dwi.format("phase"), shape=SERIES)
    write_text("sub-01/dwi/sub-01_part-phase_dwi.json", {"Units": "rad"})
    write_text("sub-01/dwi/sub-01_dwi.bval", "0 1000 1000 1000\n")
    write_text("dwi.bvec", "0 1 0 0\n0 0 1 0\n0 0 0 1\n")
    write_text("dwi.json", {"PhaseEncodingDirection": "j", "TotalReadoutTime": 0.05})
    write_scan("bids/sub-01/fmap/sub-01_dir-PA_epi.nii.gz", shape=VOLUME)
    write_text("sub-01/fmap/sub-01_dir-PA_epi.json", read_json("bids/dwi.json"))
    write_scan("bids/sub-01/fmap/sub-01_TB1map.nii.gz", shape=VOLUME)
    for echo in (1, 2):
        stem = f"sub-02/ses-a/func/sub-02_ses-a_task-tap_echo-{echo}_bold"
        write_scan(f"bids/{stem}.nii.gz", shape=SERIES, noise_seed=echo)
        write_text(f"{stem}.json", {"EchoTime": echo / 100})
    write_text("task-tap_bold.json", {"TaskName": "tap", "RepetitionTime": 1})
    write_text("task-tap_events.json", {"trial_type": {"Description": "The hand"}})
    events = "onset\tduration\ttrial_type\tstim_file\n1\t1\tleft\tcues/left.txt\n"
    for name in ("left", "unused"):
        write_text(f"stimuli/cues/{name}.txt", name)
    write_text("sub-02/ses-a/func/sub-02_ses-a_task-tap_events.tsv", events)
    perfusion = "sub-02/ses-a/perf/sub-02_ses-a"
    write_scan(f"bids/{perfusion}_asl.nii.gz", shape=SERIES)
    write_text(f"{perfusion}_asl.json", ASL_METADATA)
    write_text(f"{perfusion}_aslcontext.tsv", "volume_type\n" + "control\nlabel\n" * 2)
    write_scan(f"bids/{perfusion}_m0scan.nii.gz", shape=VOLUME)
    target = {"IntendedFor": "ses-a/perf/sub-02_ses-a_asl.nii.gz"}
    write_text(f"{perfusion}_m0scan.json", ASL_METADATA | target)
    write_scan("bids/derivatives/other/sub-01/anat/sub-01_desc-other_T1w.nii.gz", shape=VOLUME)


@pytest.mark.usefixtures("full_dataset")
def test_batch_writes_derivative_dataset(run_cli, read_rows, list_results):
    output = Path("bids/derivatives/hosvd")
    process = run_cli(f"batch bids {output} participant")
    assert process.status == 0
    stems = {
        "sub-01/anat/sub-01_desc-denoised_T1w",
        "sub-01/dwi/sub-01_part-mag_desc-denoised_dwi",
        "sub-02/ses-a/func/sub-02_ses-a_task-tap_echo-1_desc-denoised_bold",
        "sub-02/ses-a/func/sub-02_ses-a_task-tap_echo-2_desc-denoised_bold",
        "sub-02/ses-a/perf/sub-02_ses-a_desc-denoised_asl",
        "sub-02/ses-a/perf/sub-02_ses-a_desc-denoised_m0scan",
    }
    assert list_results(output) == {
        *DATASET_FILES,
        *(stem + extension for stem in stems for extension in (".nii.gz", ".json")),
        "sub-01/dwi/sub-01_dwi.bval",
        "sub-01/dwi/sub-01_dwi.bvec",
        "sub-02/ses-a/func/sub-02_ses-a_task-tap_events.tsv",
        "sub-02/ses-a/perf/sub-02_ses-a_aslcontext.tsv",
        "task-tap_events.json",
        "stimuli/cues/left.txt",
    }
    description = read_json(output / "dataset_description.json")
    assert (output / description["DatasetLinks"]["raw"]).resolve() == Path("bids").resolve()
    sidecar = read_json(output / "sub-01/dwi/sub-01_part-mag_desc-denoised_dwi.json")
    assert sidecar["PhaseEncodingDirection"] == "j"
    assert sidecar["DenoisingSettings"]["method"] == "patch"
    assert sidecar["Sources"] == [
        f"bids:raw:sub-01/dwi/sub-01_part-{part}_dwi.nii.gz" for part in ("mag", "phase")
    ]
    sidecar = read_json(output / "sub-02/ses-a/perf/sub-02_ses-a_desc-denoised_m0scan.json")
    assert sidecar["IntendedFor"] == [
        "bids::sub-02/ses-a/perf/sub-02_ses-a_desc-denoised_asl.nii.gz"
    ]
    rows = read_rows(output)
    assert {name for name, row in rows.items() if row["status"] == "skipped"} == {
        "derivatives",
        "stimuli",
        "sub-01/dwi/sub-01_part-phase_dwi.nii.gz",
        "sub-01/fmap/sub-01_dir-PA_epi.nii.gz",
        "sub-01/fmap/sub-01_TB1map.nii.gz",
    }
    assert "is the phase" in rows["sub-01/dwi/sub-01_part-phase_dwi.nii.gz"]["message"]
    assert "6 already done" in run_cli(f"batch bids {output}").out


@pytest.mark.skipif(not shutil.which("bids-validator-deno"), reason="the validator is missing")
@pytest.mark.usefixtures("full_dataset")
def test_batch_output_passes_official_validator(run_cli):
    extras = "--save-residual --save-noise-map --save-phase"
    assert run_cli(f"batch bids out participant {extras}").status == 0
    assert Path("out/sub-01/dwi/sub-01_part-phase_desc-denoised_dwi.nii.gz").exists()
    process = subprocess.run(["bids-validator-deno", "--json", "out"], capture_output=True)
    issues = json.loads(process.stdout)["issues"]["issues"]
    assert [issue for issue in issues if issue["severity"] == "error"] == []
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("bids out participant --participant-label 01", {"T1w", "dwi"}),
        ("bids out participant --participant_label sub-01,02 --suffix T1w", {"T1w"}),
        ("bids out --session-label a --suffix asl", {"asl", "m0scan"}),
        ("bids out --suffix epi", {"epi"}),
        ("bids/sub-01/dwi out", {"dwi"}),
    ],
)
@pytest.mark.usefixtures("full_dataset")
def test_batch_filters_dataset(arguments, expected, run_cli):
    assert run_cli(f"batch {arguments} --max-error 0.1").status == 0
    assert {
        BidsName.parse(path).suffix for path in Path("out").glob("sub-*/**/*.nii.gz")
    } == expected
    assert read_json("out/dataset_description.json")["DatasetType"] == "derivative"
    gradients = [path.read_text() for path in Path("out").glob("sub-01/dwi/*.bvec")]
    assert gradients == [Path("bids/dwi.bvec").read_text()] * ("dwi" in expected)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("participant --participant-label 01 07", "no directory sub-07"),
        ("group", "analysis level"),
        ("--suffix dwi", "not selected by --suffix"),
    ],
)
def test_batch_rejects_bids_arguments(arguments, cause, run_cli, write_scan):
    write_scan("bids/sub-01/anat/sub-01_T1w.nii")
    assert cause in run_cli(f"batch bids out {arguments}").err
    assert not Path("out").exists()


def test_batch_denoises_echoes_jointly(run_cli, write_scan, read_rows):
    rng = np.random.default_rng(0)
    texture = rng.uniform(100, 200, (20, 20, 16))
    clean = [texture * np.exp(-echo / 5) for echo in range(6)]
    for echo, image in enumerate(clean):
        name = f"bids/sub-01/anat/sub-01_echo-{2 * echo + 2}_MEGRE.nii"
        write_scan(name, data=image + rng.normal(0, 10, image.shape))
    write_scan("bids/sub-01/anat/sub-01_echo-20_MEGRE.nii", shape=VOLUME)
    assert run_cli("batch bids out --sigma 10 --save-noise-map").status == 0
    assert "6 echoes" in read_rows()["sub-01/anat/sub-01_echo-10_MEGRE.nii"]["message"]
    assert "echoes" not in read_rows()["sub-01/anat/sub-01_echo-20_MEGRE.nii"]["message"]
    for echo, image in enumerate(clean):
        result = nib.load(f"out/sub-01/anat/sub-01_echo-{2 * echo + 2}_desc-denoised_MEGRE.nii")
        # A texture without spatial structure can be denoised only across the echoes.
        assert np.std(result.get_fdata() - image) < 8

    write_scan("bids/sub-01/anat/sub-01_echo-2_MEGRE.nii", shape=texture.shape)
    assert "6 done, 1 already done" in run_cli("batch bids out --sigma 10 --save-noise-map").out


def test_batch_uses_noise_scan_and_brain_mask(run_cli, write_scan, read_rows):
    directory = "sub-01/func"
    write_scan(f"bids/{directory}/sub-01_task-a_bold.nii", shape=SERIES)
    channels = np.random.default_rng(0).normal(0, 12, (2, *VOLUME, 3))
    write_scan(f"bids/{directory}/sub-01_task-a_mod-bold_noRF.nii", data=np.hypot(*channels))
    mask = np.indices(VOLUME)[0] > 5
    write_scan(f"masks/{directory}/sub-01_task-a_desc-brain_mask.nii", data=mask)
    for other in ("task-a_desc-csf", "task-b_desc-brain", "task-a_space-MNI_desc-brain"):
        write_scan(f"masks/{directory}/sub-01_{other}_mask.nii", data=~mask)
    assert run_cli("batch bids out participant --mask masks").status == 0
    row, noise_row = read_rows().values()
    assert float(row["sigma"]) == pytest.approx(12, rel=0.1)
    assert "is the noise scan" in noise_row["message"]
    is_changed = (
        nib.load(f"out/{row['output']}").get_fdata() != nib.load(f"bids/{row['input']}").get_fdata()
    )
    np.testing.assert_array_equal(is_changed.any(axis=-1), mask)
    assert len(read_json(Path("out", row["output"]).with_suffix(".json"))["Sources"]) == 3


def test_batch_combines_real_and_imaginary_parts(run_cli, write_scan, list_results):
    template = "bids/sub-01/anat/sub-01_part-{}_T1w.nii"
    clean = write_scan(template.format("real"), noise_seed=1)
    write_scan(template.format("imag"), noise_seed=2)
    assert run_cli("batch bids out").status == 0
    result = nib.load("out/sub-01/anat/sub-01_part-mag_desc-denoised_T1w.nii").get_fdata()
    assert np.abs(result - np.sqrt(2) * clean).mean() < 2
    assert run_cli("batch bids alone --no-phase").status == 0
    assert "sub-01/anat/sub-01_part-real_desc-denoised_T1w.nii" in list_results("alone")
    write_scan(template.format("mag"))
    assert "1 done, 2 skipped" in run_cli("batch bids all").out


def test_batch_warns_of_unusable_phase(run_cli, write_scan, read_rows):
    template = "sub-01/anat/sub-01_part-{}_T1w.nii"
    write_scan(f"bids/{template.format('mag')}")
    write_scan(f"bids/{template.format('phase')}", shape=VOLUME)
    assert run_cli("batch bids out").status == 0
    row = read_rows()[template.format("mag")]
    assert "without its phase" in row["warning"]
    assert str(Path.cwd()) not in row["warning"]
    assert len(read_json(Path("out", row["output"]).with_suffix(".json"))["Sources"]) == 1
    assert "without its phase" in run_cli(f"denoise bids/{template.format('mag')} one.nii").err


def test_batch_recomputes_after_inherited_sidecar_changes(run_cli, write_scan):
    write_scan("bids/sub-01/anat/sub-01_T1w.nii", shape=VOLUME)
    for flip_angle in (8, 9):
        write_text("T1w.json", {"FlipAngle": flip_angle})
        assert "1 done" in run_cli("batch bids out --ranks 3,3,3").out
        assert read_json("out/sub-01/anat/sub-01_desc-denoised_T1w.json")["FlipAngle"] == flip_angle
    write_text("T1w.json", "{")
    assert "T1w.json' is not a JSON object" in run_cli("batch bids out --ranks 3,3,3").out
    assert nh.load("out/sub-01/anat/sub-01_desc-denoised_T1w.nii").provenance["ranks"] == [3, 3, 3]


def test_find_sidecars_follows_inheritance_principle():
    write_text("dwi.json", {"Level": "dataset", "SliceTiming": [0, 1], "Site": "A"})
    write_text("sub-01/sub-01_dwi.json", {"Level": "subject", "SliceTiming": [2]})
    write_text("sub-01/dwi/sub-01_run-1_dwi.json", {"Level": "run"})
    for name in ("dwi", "sub-01/dwi/sub-01_dwi", "sub-01/dwi/sub-01_acq-other_dwi", "sub-02_dwi"):
        write_text(f"{name}.bval", name)
    write_text("sub-01/dwi/sub-01_run-10_dwi.json", {"Site": "other run"})
    write_text("sub-01/dwi/sub-01_run-1_sbref.json", {"Site": "other suffix"})
    Path("dwi.bvec").write_text("outside the dataset")
    image = Path("bids/sub-01/dwi/sub-01_run-1_part-mag_dwi.nii.gz").absolute()
    contents = BidsIndex().find_sidecars(image).read_contents()
    assert json.loads(contents.pop(".json")) == {"Level": "run", "SliceTiming": [2], "Site": "A"}
    assert contents == {".bval": b"sub-01/dwi/sub-01_dwi"}


def test_find_stimuli_stays_in_stimuli_directory():
    root = Path("bids").absolute()
    write_text("stimuli/cue.txt", "cue")
    names = ["cue.txt", "n/a", "../dataset_description.json", root / "dataset_description.json"]
    write_text("task-a_events.tsv", "\n".join(["stim_file", *map(str, names)]))
    assert find_stimuli(root / "task-a_events.tsv", root) == {root / "stimuli/cue.txt"}


def test_bids_name_orders_entities_by_schema():
    name = BidsName.parse(Path("sub-01_run-02_task-a_desc-x_bold.nii.gz"))
    assert (
        str(name.replace_entities(echo="1", desc=None)) == "sub-01_task-a_run-02_echo-1_bold.nii.gz"
    )
    assert BidsName.parse(Path("sub-01_unknown-key_bold.nii")) is None
