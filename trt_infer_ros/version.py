"""The package's version. Only package.xml states it."""

from xml.etree import ElementTree

from trt_infer_ros.errors import SetupError
from trt_infer_ros.storage import share_dir

UNKNOWN = "0+unknown"


def read_version() -> str:
    """It is `UNKNOWN` where the Python files were copied without the rest of the package."""
    try:
        manifest = share_dir() / "package.xml"
    except SetupError:
        return UNKNOWN
    return ElementTree.parse(manifest).findtext("version", UNKNOWN)
