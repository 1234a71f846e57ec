name: napari-hosvd
display_name: HOSVD MRI denoising
categories: [Image Processing, IO, Visualization, Dataset]
contributions:
  commands:
    - id: napari-hosvd.read
      title: Open an MRI scan
      python_name: napari_hosvd.plugin.reader:get_reader
    - id: napari-hosvd.write_nifti
      title: Save as NIfTI
      python_name: napari_hosvd.plugin.writer:write_image
    - id: napari-hosvd.write_mgh
      title: Save as MGH
      python_name: napari_hosvd.plugin.writer:write_image
    - id: napari-hosvd.write_zarr
      title: Save as OME-Zarr
      python_name: napari_hosvd.plugin.writer:write_image
    - id: napari-hosvd.write_nrrd
      title: Save as NRRD
      python_name: napari_hosvd.plugin.writer:write_image
    - id: napari-hosvd.write_metaimage
      title: Save as MetaImage
      python_name: napari_hosvd.plugin.writer:write_image
    - id: napari-hosvd.write_nifti_labels
      title: Save labels as NIfTI
      python_name: napari_hosvd.plugin.writer:write_labels
    - id: napari-hosvd.write_zarr_labels
      title: Save labels as OME-Zarr
      python_name: napari_hosvd.plugin.writer:write_labels
    - id: napari-hosvd.write_mgh_labels
      title: Save labels as FreeSurfer MGH
      python_name: napari_hosvd.plugin.writer:write_labels
    - id: napari-hosvd.write_nrrd_labels
      title: Save labels as NRRD
      python_name: napari_hosvd.plugin.writer:write_labels
    - id: napari-hosvd.write_metaimage_labels
      title: Save labels as MetaImage
      python_name: napari_hosvd.plugin.writer:write_labels
    - id: napari-hosvd.write_tucker
      title: Save as a Tucker file
      python_name: napari_hosvd.plugin.writer:write_image
    - id: napari-hosvd.icbm152
      title: Open the ICBM152 template
      python_name: napari_hosvd.plugin.samples:open_icbm152
    - id: napari-hosvd.synthetic
      title: Open the synthetic tensor
      python_name: napari_hosvd.plugin.samples:open_synthetic
    - id: napari-hosvd.workflow
      title: Denoise MRI, step by step
      python_name: napari_hosvd.plugin.widgets.workflow:WorkflowWidget
    - id: napari-hosvd.load
      title: Load a scan
      python_name: napari_hosvd.plugin.widgets.load:LoadWidget
    - id: napari-hosvd.prepare
      title: Smooth or add noise
      python_name: napari_hosvd.plugin.widgets.prepare:PrepareWidget
    - id: napari-hosvd.denoise
      title: Denoise by HOSVD
      python_name: napari_hosvd.plugin.widgets.denoise:DenoiseWidget
    - id: napari-hosvd.tradeoff
      title: Plot the bias-variance trade-off
      python_name: napari_hosvd.plugin.widgets.tradeoff:TradeoffWidget
    - id: napari-hosvd.sweep
      title: Sweep noise levels and ranks
      python_name: napari_hosvd.plugin.widgets.sweep:SweepWidget
    - id: napari-hosvd.compare
      title: Compare results
      python_name: napari_hosvd.plugin.widgets.compare:CompareWidget
    - id: napari-hosvd.measure
      title: Measure regions, profiles and time courses
      python_name: napari_hosvd.plugin.widgets.measure:MeasureWidget

  readers:
    - command: napari-hosvd.read
      accepts_directories: true
      filename_patterns: [
        "*.nii", "*.nii.gz", "*.hdr", "*.hdr.gz", "*.img", "*.img.gz", "*.mgh", "*.mgh.gz", "*.mgz",
        "*.mgz.gz", "*.par", "*.par.gz", "*.rec", "*.rec.gz", "*.mnc", "*.mnc.gz",
        "*.head", "*.head.gz", "*.brik", "*.brik.gz",
        "*.nrrd", "*.nhdr", "*.mha", "*.mhd", "*.tucker", "*.zarr", "*.dcm", "*.dicom", "*.ima",
        # DICOM files often end in a number or have no suffix. "*" would compete for every file.
        "*[0-9][0-9]", "*.[0-9]", "?", "[!.][!.]", "[!.][!.][!.]", "[!.][!.][!.][!.]",
        "[!.][!.][!.][!.][!.]", "[!.][!.][!.][!.][!.][!.]", "[!.][!.][!.][!.][!.][!.][!.]",
        "*[!.][!.][!.][!.][!.][!.][!.][!.]",
      ]

  writers:
    - command: napari-hosvd.write_nifti
      display_name: NIfTI
      layer_types: [image]
      filename_extensions: [.nii.gz, .nii, .hdr, .img]
    - command: napari-hosvd.write_zarr
      display_name: OME-Zarr
      layer_types: [image]
      filename_extensions: [.ome.zarr, .zarr]
    - command: napari-hosvd.write_tucker
      display_name: Tucker file
      layer_types: [image]
      filename_extensions: [.tucker]
    - command: napari-hosvd.write_mgh
      display_name: FreeSurfer MGH
      layer_types: [image]
      filename_extensions: [.mgz, .mgh]
    - command: napari-hosvd.write_nrrd
      display_name: NRRD
      layer_types: [image]
      filename_extensions: [.nrrd, .nhdr]
    - command: napari-hosvd.write_metaimage
      display_name: MetaImage
      layer_types: [image]
      filename_extensions: [.mha, .mhd]
    - command: napari-hosvd.write_nifti_labels
      display_name: NIfTI
      layer_types: [labels]
      filename_extensions: [.nii.gz, .nii, .hdr, .img]
    - command: napari-hosvd.write_zarr_labels
      display_name: OME-Zarr
      layer_types: [labels]
      filename_extensions: [.ome.zarr, .zarr]
    - command: napari-hosvd.write_mgh_labels
      display_name: FreeSurfer MGH
      layer_types: [labels]
      filename_extensions: [.mgz, .mgh]
    - command: napari-hosvd.write_nrrd_labels
      display_name: NRRD
      layer_types: [labels]
      filename_extensions: [.nrrd, .nhdr]
    - command: napari-hosvd.write_metaimage_labels
      display_name: MetaImage
      layer_types: [labels]
      filename_extensions: [.mha, .mhd]

  sample_data:
    - command: napari-hosvd.icbm152
      key: icbm152
      display_name: ICBM152 T1 brain template
    - command: napari-hosvd.synthetic
      key: synthetic
      display_name: Synthetic low-rank tensor

  # Stacked, the docks would not fit a laptop's screen.
  widgets:
    - command: napari-hosvd.workflow
      display_name: Workflow
      tabify: true
    - command: napari-hosvd.load
      display_name: Load
      tabify: true
    - command: napari-hosvd.prepare
      display_name: Prepare
      tabify: true
    - command: napari-hosvd.denoise
      display_name: Denoise
      tabify: true
    - command: napari-hosvd.compare
      display_name: Compare
      tabify: true
    - command: napari-hosvd.measure
      display_name: Measure
      tabify: true
    - command: napari-hosvd.tradeoff
      display_name: Trade-off
      default_dock_area: bottom
    - command: napari-hosvd.sweep
      display_name: Sweep
      tabify: true

  menus:
    napari/file/io_utilities:
      - command: napari-hosvd.load
    napari/layers/filter:
      - command: napari-hosvd.workflow
      - command: napari-hosvd.denoise
      - command: napari-hosvd.prepare
    napari/layers/measure:
      - command: napari-hosvd.measure
      - command: napari-hosvd.compare
      - command: napari-hosvd.tradeoff
      - command: napari-hosvd.sweep
