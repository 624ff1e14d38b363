"""A small CUDA extension that imports torch without declaring it, as most do. See docs/extensions.md."""

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="axpy",
    version="1.0",
    py_modules=["axpy"],
    install_requires=["torch"],
    ext_modules=[CUDAExtension("_axpy", ["axpy.cu"])],
    cmdclass={"build_ext": BuildExtension},
)
