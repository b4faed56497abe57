"""What kernels are written with: signatures, the functions of the language, and the eager run."""
