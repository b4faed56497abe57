"""Maps the source folders into the one `tiledsl` package, and builds its C++."""

from glob import glob

from setuptools import Extension, find_packages, setup

FOLDERS = {"tiledsl": "tiledsl", "tiledsl.codegen": "codegen", "tiledsl.autotune": "autotune"}
HEADERS = {"tiledsl._emulator_include": "csrc/emulator/include"}

# A plain shared library, loaded like ACL. Without it, everything but running on the emulator still works.
EMULATOR = Extension(
    "tiledsl._emulator",
    sources=sorted(glob("csrc/emulator/src/*.cpp")),
    depends=sorted(glob("csrc/emulator/**/*.h", recursive=True)),
    include_dirs=["csrc/emulator/include"],
    extra_compile_args=[
        *("-std=c++17", "-O2", "-g0", "-Wall", "-Wextra", "-fno-strict-aliasing", "-fno-semantic-interposition"),
        *("-ftree-vectorize", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
    ],
    extra_link_args=["-Wl,-Bsymbolic-functions"],
    language="c++",
    optional=True,
)

setup(
    package_dir=FOLDERS | HEADERS,
    packages=[
        *FOLDERS,
        *(name + sub for name in HEADERS for sub in ("", ".acl", ".emulator")),
        *(f"{name}.{sub}" for name, folder in FOLDERS.items() for sub in find_packages(folder)),
    ],
    package_data={"": ["*.h", "templates/*.j2"]},
    ext_modules=[EMULATOR],
)
