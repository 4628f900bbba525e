from setuptools import find_packages, setup

# The presets stay at the top level, where users look for them, and ship inside the package.
setup(
    packages=[*find_packages(include=["coach_lite*"]), "coach_lite.presets"],
    package_dir={"coach_lite.presets": "presets"},
)
