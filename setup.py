"""Maps the source folders into the one `tiledsl` package."""

from setuptools import find_packages, setup

FOLDERS = {"tiledsl": "tiledsl", "tiledsl.codegen": "codegen", "tiledsl.autotune": "autotune"}

setup(
    package_dir=FOLDERS,
    packages=[*FOLDERS, *(f"{name}.{sub}" for name, folder in FOLDERS.items() for sub in find_packages(folder))],
)
