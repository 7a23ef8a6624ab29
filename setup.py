"""Ships the top-level configs folder inside the package; the rest is in pyproject.toml."""

from setuptools import find_namespace_packages, find_packages, setup

config_folders = find_namespace_packages("configs", exclude=["*__pycache__"])
setup(
    packages=[
        *find_packages(include=["rsdet_plugins*"]),
        *(f"rsdet_plugins.configs.{folder}" for folder in config_folders),
    ],
    package_dir={"rsdet_plugins": "rsdet_plugins", "rsdet_plugins.configs": "configs"},
)
