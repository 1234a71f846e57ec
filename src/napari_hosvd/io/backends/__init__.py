"""The readers and writers that `formats.FORMATS` names, apart from DICOM and Tucker."""
