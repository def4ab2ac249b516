"""The one thing that pyproject.toml cannot say: leakbench.pth goes into site-packages itself."""

from distutils.command.install_data import install_data  # setuptools provides it

from setuptools import Distribution, setup


class InstallBesideThePackage(install_data):
    def finalize_options(self):
        self.set_undefined_options("install", ("install_lib", "install_dir"))
        super().finalize_options()


class WithData(Distribution):
    has_data = Distribution.has_data_files  # the name by which an editable install asks


setup(
    distclass=WithData,
    data_files=[("", ["tools/leakbench.pth"])],
    cmdclass={"install_data": InstallBesideThePackage},
)
