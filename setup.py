"""Maps the source folders into the one `tiledsl` package, and builds its C++."""

import os
from glob import glob

from pybind11 import get_include
from setuptools import Extension, find_namespace_packages, setup

FOLDERS = {
    "tiledsl": "tiledsl",
    "tiledsl.codegen": "codegen",
    "tiledsl.autotune": "autotune",
    "tiledsl._examples": "examples",  # for `tiledsl doctor --selftest`
    "tiledsl._emulator_include": "csrc/emulator/include",
}
SUBPACKAGES = [
    f"{name}.{sub}"
    for name, folder in FOLDERS.items()
    for sub in find_namespace_packages(folder, exclude=["*__pycache__", "tuning_artifacts*"])
]

# Continuous integration sets this: then a warning is an error, and an error stops the install.
STRICT = bool(os.environ.get("TILEDSL_STRICT_BUILD"))
COMMON_FLAGS = ("-std=c++17", "-g0", "-Wall", "-Wextra", *(("-Werror",) if STRICT else ()))

# A plain shared library, loaded like ACL. Without it, everything but running on the emulator still works.
EMULATOR = Extension(
    "tiledsl._emulator",
    sources=sorted(glob("csrc/emulator/src/*.cpp")),
    depends=sorted(glob("csrc/emulator/**/*.h", recursive=True)),
    include_dirs=["csrc/emulator/include"],
    extra_compile_args=[
        *(*COMMON_FLAGS, "-O2", "-fno-strict-aliasing", "-fno-semantic-interposition"),
        *("-ftree-vectorize", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
    ],
    extra_link_args=["-Wl,-Bsymbolic-functions"],
    language="c++",
    optional=not STRICT,
)

# Given CANN's include folder, the shim's build compares each of its prototypes with the real one.
ACL_INCLUDE = os.environ.get("TILEDSL_ACL_INCLUDE")

SHIM = Extension(
    "tiledsl._acl",
    sources=sorted(glob("csrc/shim/*.cpp")),
    depends=sorted(glob("csrc/shim/*.h")),
    extra_compile_args=[
        *(*COMMON_FLAGS, "-O1", "-fvisibility=hidden", "-isystem", get_include()),
        *(("-DTILEDSL_CHECK_ACL", "-isystem", ACL_INCLUDE) if ACL_INCLUDE else ()),
    ],
    libraries=["dl"],
    language="c++",
    optional=not (STRICT or ACL_INCLUDE),
)

setup(
    package_dir=FOLDERS,
    packages=[*FOLDERS, *SUBPACKAGES],
    package_data={"": ["*.h", "*.j2", "*.json", "*.pyi", "py.typed"]},
    ext_modules=[EMULATOR, SHIM],
    options={"build_ext": {"parallel": 2}},
)
