"""`napari-hosvd denoise`."""

from __future__ import annotations

import argparse
import time
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from napari_hosvd.batch.errors import check_output_path
from napari_hosvd.cli import options
from napari_hosvd.cli.options import FILE_ARGUMENT, parse_path
from napari_hosvd.cli.progress import show_progress
from napari_hosvd.cli.settings_options import (
    add_settings_options,
    format_flag,
    is_phase_used,
    resolve_settings,
)
from napari_hosvd.errors import InputError
from napari_hosvd.io import names
from napari_hosvd.settings import Settings
from napari_hosvd.validation import check_ranks

if TYPE_CHECKING:
    from napari_hosvd.batch.inputs import LoadedScan
    from napari_hosvd.batch.outputs import OutputPaths
    from napari_hosvd.batch.pipeline import DenoisedScan
    from napari_hosvd.reporting.quality import Measurement

# The help text of each option, by field of `InputPaths`.
_EXTRA_INPUTS = {
    "mask": "denoise only where it is neither 0 nor NaN",
    "noise_map": "sigma at every voxel, instead of --sigma",
    "noise_scan": "a noise-only acquisition, from which the noise is measured",
    "repeat": "a second acquisition, which gives the noise and the repeat gain",
    "reference": "a noise-free image, against which PSNR and SSIM are printed",
}
# The help text of each --save option, by field of `OutputPaths`.
_EXTRA_OUTPUTS = {
    "residual": "the input minus the result",
    "noise_map": "sigma at every voxel of one volume",
    "phase": "the denoised phase, in radians",
    "tucker": "the core and the factors, as a .tucker file",
}
_NOISE_SOURCES = ("sigma", "noise_map", "noise_scan")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=parse_path, metavar="IN", help="a scan or a DICOM directory")
    parser.add_argument(
        "output",
        type=parse_path,
        metavar="OUT",
        help="the result; a suffix such as .nii.gz, .nrrd, .zarr or .tucker sets the format",
    )
    options.add_series_option(parser)
    options.add_allow_incomplete_option(parser)
    options.add_force_option(parser)
    add_settings_options(parser)
    group = parser.add_argument_group("other inputs")
    phase_group = group.add_mutually_exclusive_group()
    phase_group.add_argument(
        "--phase", **FILE_ARGUMENT, help="the phase of IN (default: the matching image, if any)"
    )
    options.add_no_phase_option(phase_group)
    for name, help_text in _EXTRA_INPUTS.items():
        group.add_argument(format_flag(name), **FILE_ARGUMENT, help=help_text)
    group = parser.add_argument_group("other outputs")
    for name, help_text in _EXTRA_OUTPUTS.items():
        group.add_argument(format_flag(f"save_{name}"), **FILE_ARGUMENT, help=help_text)
    group.add_argument("--report", **FILE_ARGUMENT, help="a quality report, as one .html file")


def run_command(args: argparse.Namespace) -> int:
    from napari_hosvd.batch.outputs import OutputPaths, save_outputs
    from napari_hosvd.batch.pipeline import denoise_scans
    from napari_hosvd.reporting.descriptions import describe_result

    settings = resolve_settings(
        args, needs_tucker=_is_tucker(args.output) or bool(args.save_tucker)
    )
    extra_outputs = {name: getattr(args, f"save_{name}") for name in _EXTRA_OUTPUTS}
    outputs = OutputPaths(result=args.output, **extra_outputs)
    _check_options(args)
    _check_outputs(args, outputs)
    scan = _load_input(args, settings, outputs)

    start = time.perf_counter()
    needs_noise = bool(outputs.noise_map or args.report)
    with show_progress("Denoising") as progress:
        (denoised,) = denoise_scans([scan], settings, needs_noise=needs_noise, progress=progress)
    comparisons = _compare_result(scan, denoised)
    # The report is first, because the result may replace a lazy input.
    measurements = _write_report(args, denoised, comparisons) if args.report else comparisons
    with show_progress("Writing") as progress:
        save_outputs(denoised, outputs, progress)
    pairing = ", with phase" if scan.volume.is_paired else ""
    print(f"{describe_result(denoised.result)}{pairing}, {time.perf_counter() - start:.1f} s")
    for measurement in comparisons:
        print(f"{measurement.name}: {measurement.value}")
    print(f"Wrote {', '.join(map(str, filter(None, [*outputs.list_paths(), args.report])))}")
    _emit_warnings(denoised, measurements)
    return 0


def _is_tucker(path: Path | None) -> bool:
    return path is not None and names.get_format_suffix(path) == names.TUCKER_SUFFIX


def _check_options(args: argparse.Namespace) -> None:
    given = [format_flag(name) for name in _NOISE_SOURCES if getattr(args, name) is not None]
    if len(given) > 1:
        raise InputError(f"Give only one of {' and '.join(given)}.")
    if args.save_tucker and not _is_tucker(args.save_tucker):
        raise InputError(f"The name given to --save-tucker must end in {names.TUCKER_SUFFIX}.")
    if any(map(_is_tucker, (args.save_residual, args.save_noise_map, args.save_phase))):
        raise InputError("Only the result has a Tucker form; save the other outputs as .nii.gz.")
    if args.report and args.report.suffix.lower() not in (".html", ".htm"):
        raise InputError("The name given to --report must end in .html.")


def _check_outputs(args: argparse.Namespace, outputs: OutputPaths) -> None:
    """Raise `InputError` unless every output is writable, and only the result replaces an input."""
    from napari_hosvd.io.save import list_output_paths

    inputs = (args.input, args.phase, *(getattr(args, name) for name in _EXTRA_INPUTS))
    taken = {path.resolve() for path in inputs if path}
    for index, path in enumerate(outputs.list_paths()):
        if index > 0 and path.resolve() in taken:
            raise InputError(f"'{path}' is named twice; each file needs a distinct name.")
        taken.add(path.resolve())
        for file in list_output_paths(path):
            check_output_path(file, force=args.force)
    if args.report:
        check_output_path(args.report, force=args.force)


def _load_input(args: argparse.Namespace, settings: Settings, outputs: OutputPaths) -> LoadedScan:
    """Load the inputs and check the options against them, before the slow import of torch."""
    from napari_hosvd.batch.bids.dataset import BidsIndex
    from napari_hosvd.batch.inputs import AUTOMATIC_PAIRING, InputPaths, load_scan
    from napari_hosvd.image_kind import check_intensity
    from napari_hosvd.io.save import list_output_paths

    paths = InputPaths(
        image=args.input,
        series=args.series,
        phase=args.phase or (AUTOMATIC_PAIRING if is_phase_used(args, settings) else None),
        is_phase_optional=not args.phase,
        allow_incomplete=args.allow_incomplete,
        sidecars=BidsIndex().find_sidecars(args.input.absolute()),
        **{name: getattr(args, name) for name in _EXTRA_INPUTS},
    )
    scan = load_scan(paths)
    if scan.phase_warning:
        warnings.warn(scan.phase_warning, stacklevel=1)
    if settings.sigma is None and not (args.noise_map or settings.list_rank_goals()):
        check_intensity(scan.volume.kind, f"'{args.input}'")
    if settings.ranks is not None:
        check_ranks(settings.ranks, scan.volume.data.shape)
    if outputs.phase and not scan.volume.is_paired:
        raise InputError(f"--save-phase needs the phase of '{args.input}'; give it with --phase.")
    for path in outputs.list_paths():
        list_output_paths(path, scan.volume)  # raises if a sidecar belongs to another file
    return scan


def _compare_result(scan: LoadedScan, denoised: DenoisedScan) -> list[Measurement]:
    """Score the result against the repeat and the reference, if they are given."""
    from napari_hosvd.reporting.quality import measure_repeat_gain, measure_similarity

    result, measurements = denoised.result, []
    if scan.repeat is not None:
        is_corrected = result.noise == "rician" and not result.preserve_noise_floor
        is_floor_removed = scan.volume.is_paired or is_corrected
        measurements.append(
            measure_repeat_gain(result, scan.repeat, scan.mask, is_floor_removed=is_floor_removed)
        )
    if scan.reference is not None:
        measurements += measure_similarity(denoised.volume, result, scan.reference)
    return measurements


def _write_report(
    args: argparse.Namespace, denoised: DenoisedScan, comparisons: list[Measurement]
) -> list[Measurement]:
    """Write the quality report, and return all its measurements."""
    from napari_hosvd.reporting.quality_report import write_quality_report

    assessment = denoised.assess(comparisons)
    # The name of the input may identify the patient.
    write_quality_report(args.report, args.output.name, assessment, denoised.provenance)
    return assessment.measurements


def _emit_warnings(denoised: DenoisedScan, measurements: list[Measurement]) -> None:
    from napari_hosvd.reporting.quality import describe_noise

    if noise := denoised.result.noise_estimate:
        measurements = [describe_noise(noise), *measurements]
    for message in dict.fromkeys(item.warning for item in measurements if item.warning):
        warnings.warn(message, stacklevel=1)
