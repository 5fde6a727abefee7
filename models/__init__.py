"""Engines: a block of data sets in, fits out."""

from .compile_folder import provide_compile_folder

provide_compile_folder()  # before any module here imports PyTensor
