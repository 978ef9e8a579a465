"""Files and objects that hold arrays: NumPy, Matrix Market, libsvm, HDF5, Zarr, AnnData, 10x and loom."""
