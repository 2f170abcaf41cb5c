"""See pyproject.toml. `udop_jax/tasks` and `udop_jax/gin` are links to the top folders."""

from setuptools import find_packages, setup

setup(
    packages=find_packages(include=["udop_jax", "udop_jax.*"]),
    package_data={"udop_jax": ["py.typed", "gin/*/*.gin", "reports/templates/*"]},
)
