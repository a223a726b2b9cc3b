"""A package with one kernel. It calls the driver itself, since cudart rejects the driver double."""

import shutil
import subprocess
import sysconfig
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithKernel(build_py):
    def run(self) -> None:
        super().run()
        if shutil.which("nvcc"):
            library = Path(self.build_lib, "scaling", "libscale.so")
            subprocess.check_call(["nvcc", "-fatbin", "csrc/scale.cu", "-o", "build/scale.fatbin"])
            compile_c = [
                "cc",
                "-shared",
                "-fPIC",
                "-fstack-protector-all",
                "csrc/launch.c",
                "-lcuda",
                "-o",
                library,
            ]
            subprocess.check_call(compile_c)


setup(
    name="scaling",
    version="1",
    packages=["scaling"],
    cmdclass={"build_py": BuildWithKernel},
    options={"bdist_wheel": {"plat_name": sysconfig.get_platform()}},
)
