"""Puts the compiled programs into the package. Everything else is declared in setup.cfg."""

from __future__ import annotations

import runpy
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

try:
    from setuptools.command.bdist_wheel import bdist_wheel
except ImportError:  # before setuptools 70.1
    from wheel.bdist_wheel import bdist_wheel

BUILDER = "packaging/programs.py"


class BuildPrograms(build_ext):
    def run(self) -> None:
        runpy.run_path(BUILDER)["main"](Path(self.build_lib, "condor_tether/hooks"))


class PlatformWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        """None of them uses Python, so one wheel serves every Python 3."""
        return "py3", "none", super().get_tag()[2]


setup(
    # Only a declared extension makes EL9's setuptools put the package among the platform's own.
    ext_modules=[Extension("condor_tether.hooks.programs", sources=[BUILDER])],
    cmdclass={"build_ext": BuildPrograms, "bdist_wheel": PlatformWheel},
)
