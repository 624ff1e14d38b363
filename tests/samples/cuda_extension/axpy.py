import torch  # Loads the libraries that the extension links to.
from _axpy import axpy
