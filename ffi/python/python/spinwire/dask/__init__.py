"""The Dask backend `spinwire://`, which Dask finds through the entry point `distributed.comm.backends`."""

from .backend import SpinwireBackend

__all__ = ["SpinwireBackend"]
