"""Synthetic classic DICOM series."""

import numpy as np
import pydicom
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid

# Slices, rows from anterior to posterior, columns from right to left.
PIXELS = np.random.default_rng(0).integers(0, 4000, (5, 8, 6)).astype(np.uint16)
UPRIGHT = PIXELS[:, ::-1, ::-1]


def write_series(
    directory, number=3, depths=(0, 2, 4, 6, 8), pixels=PIXELS, first_instance=1, **tags
):
    """Write one axial file per depth. A tag's value may be a function of the depth."""
    directory.mkdir(parents=True, exist_ok=True)
    paths = []
    for instance, (depth, plane) in enumerate(zip(depths, pixels, strict=False), first_instance):
        image = pydicom.Dataset()
        image.set_pixel_data(plane, "MONOCHROME2", 16)
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        image.update(
            {
                "Manufacturer": "Siemens",
                "SOPClassUID": MRImageStorage,
                "Modality": "MR",
                "ImageType": ["ORIGINAL", "PRIMARY", "M"],
                "PatientName": "Quimby^Jo",
                "PatientID": "ZX90210",
                "PatientBirthDate": "19610203",
                "PatientWeight": 61,
                "ImageComments": "Quimby moved",
                "ProtocolName": "T1 Quimby",
                "StudyInstanceUID": "1.2.3",
                "SeriesInstanceUID": generate_uid(entropy_srcs=[str(number)]),
                "SeriesNumber": number,
                "SeriesDescription": "t1_mprage QUIMBY jo zx90210",
                "InstanceNumber": instance,
                "ImagePositionPatient": [-10, -20, depth],
                "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
                "PixelSpacing": [1.5, 0.5],
                "SliceThickness": 2,
                "EchoTime": 10,
                **{tag: value(depth) if callable(value) else value for tag, value in tags.items()},
            }
        )
        paths.append(directory / f"{image.SOPInstanceUID[-12:]}")
        image.save_as(paths[-1], enforce_file_format=True)
    return paths
