import sys
from glob import glob
from xml.etree import ElementTree

from setuptools import find_packages, setup

PACKAGE = "trt_infer_ros"

setup(
    version=ElementTree.parse("package.xml").findtext("version"),
    python_requires=">=3.10",  # in setup.cfg it becomes an object that colcon cannot read
    packages=find_packages(include=[PACKAGE, f"{PACKAGE}.*"]),
    package_data={
        "": ["py.typed", "kernels/*", "preload/*", "photos/*", "*.cache", "*.txt", "*.html"]
    },
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{PACKAGE}"]),
        (f"share/{PACKAGE}", ["package.xml"]),
        (f"share/{PACKAGE}/launch", glob("launch/*.launch.py")),
        (f"share/{PACKAGE}/config", glob("config/*")),
        (f"include/{PACKAGE}", glob(f"include/{PACKAGE}/*.hpp")),
        # colcon puts the real executables there, as setup.cfg tells it to.
        (f"lib/{PACKAGE}", glob("resource/wheel/*") if "bdist_wheel" in sys.argv else []),
    ],
    entry_points={
        "console_scripts": [
            f"trt-infer = {PACKAGE}.tools.cli.main:main",
            f"inference_node = {PACKAGE}.tools.cli.main:node_main",
            f"camera_node = {PACKAGE}.tools.cli.main:camera_main",
        ]
    },
)
