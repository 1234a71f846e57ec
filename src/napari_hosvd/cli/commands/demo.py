"""`napari-hosvd demo`."""

import argparse
from pathlib import Path

from napari_hosvd.batch.errors import check_output_path
from napari_hosvd.batch.torch_import import import_denoiser
from napari_hosvd.cli import options
from napari_hosvd.cli.commands.view import has_display, open_viewer
from napari_hosvd.cli.progress import show_progress

_DEFAULT_DIRECTORY = Path("demo-output")
_FIGURE_NAME = "comparison.png"
_SLICE_OFFSET = 10  # the central sagittal slice shows only the interhemispheric fissure


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        type=options.parse_path,
        metavar="DIRECTORY",
        help="write files there instead of opening the viewer (default without a display: "
        f"./{_DEFAULT_DIRECTORY})",
    )
    options.add_force_option(parser)


def run_command(args: argparse.Namespace) -> int:
    if args.output is None and has_display():
        open_viewer(demo=True)
    else:
        _write_demo(args.output or _DEFAULT_DIRECTORY, args.force)
    return 0


def _write_demo(output_directory: Path, force: bool) -> None:
    from napari_hosvd.batch.manifest import Manifest

    check_output_path(output_directory / _FIGURE_NAME, force=True)
    manifest = Manifest(output_directory, Path(_FIGURE_NAME), force=force)
    manifest.check_replaceable()
    print("Adding noise to the sample brain, and denoising it ...", flush=True)

    import_denoiser()
    from napari_hosvd.core.denoise import denoise
    from napari_hosvd.core.metrics.reference import psnr, ssim
    from napari_hosvd.core.noise.simulation import add_noise
    from napari_hosvd.io.samples import load_sample
    from napari_hosvd.io.save import save
    from napari_hosvd.provenance import chain_provenance, create_provenance
    from napari_hosvd.reporting.descriptions import describe_result
    from napari_hosvd.reporting.figures import Tile, render_slice_grid, save_png
    from napari_hosvd.settings import NOISE_LEVEL, SEED

    volume = load_sample()
    reference, noisy = volume.data, add_noise(volume.data)
    with show_progress("Denoising") as progress:
        result = denoise(noisy, progress=progress)
    scores = [
        f"PSNR {psnr(image, reference):.1f} dB, SSIM {ssim(image, reference):.3f}"
        for image in (noisy, result.data)
    ]
    panels = {
        volume.name: reference,
        f"Noisy\n{scores[0]}": noisy,
        f"Denoised\n{scores[1]}": result.data,
        "Residual": result.residual,
    }
    limits = (0.0, float(reference.max()))
    rows = [
        [
            Tile(
                image.take(reference.shape[axis] // 2 - _SLICE_OFFSET, axis),
                limits=None if image is result.residual else limits,
                upright=True,
                diverging=image is result.residual,
            )
            for image in panels.values()
        ]
        for axis in range(3)
    ]
    figure = render_slice_grid(rows, title=describe_result(result), column_labels=list(panels))
    with manifest.publish() as directory:
        noise_step = create_provenance("add_noise", level=NOISE_LEVEL, seed=SEED)
        save(directory / "noisy.nii.gz", noisy, like=volume, provenance=noise_step)
        provenance = chain_provenance(result.provenance, noise_step)
        save(directory / "denoised.nii.gz", result, like=volume, provenance=provenance)
        save_png(directory / _FIGURE_NAME, figure, provenance=provenance)
    print(f"{describe_result(result)}\nNoisy:    {scores[0]}\nDenoised: {scores[1]}")
    print(f"Wrote noisy.nii.gz, denoised.nii.gz and {_FIGURE_NAME} to {output_directory}")
