"""The SHA-256 that tells one model from another."""

import hashlib
from pathlib import Path

from trt_infer_ros.errors import ModelError

CHUNK_BYTES = 1 << 20
# How an ONNX file spells the key that names another file for a tensor's values.
_LOCATION_KEY = b"\x0a\x08location"


def model_checksum(path: Path) -> str:
    """As `sha256sum` prints it. Files of weights count as if they followed the ONNX file.

    Two trainings of one network can have the very same ONNX file, and differ only in those.
    """
    digest = hashlib.sha256()
    names_other_files = False
    tail = b""
    try:
        with path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                digest.update(chunk)
                names_other_files |= _LOCATION_KEY in tail + chunk
                tail = chunk[-len(_LOCATION_KEY) :]
        if names_other_files:
            for weights in _weight_files(path):
                with weights.open("rb") as file:
                    while chunk := file.read(CHUNK_BYTES):
                        digest.update(chunk)
    except OSError as error:
        raise ModelError(
            f"{error.filename or path} cannot be read: {error.strerror}.\n"
            "Check its permissions, or copy it again."
        ) from error
    return digest.hexdigest()


def check_file(path: Path, wanted: str) -> None:
    """Raises ModelError unless the model has that checksum."""
    found = model_checksum(path)
    if found == wanted:
        return
    subject = str(path)
    if weights := _weight_files(path):
        subject += f", followed by {' and '.join(each.name for each in weights)},"
    raise wrong_checksum(subject, found, wanted)


def wrong_checksum(subject: str, found: str, wanted: str) -> ModelError:
    return ModelError(
        f"{subject} has the SHA-256 {found}, and model_sha256 is {wanted}.\n"
        "Give the right model, or change model_sha256 together with it."
    )


def _weight_files(path: Path) -> list[Path]:
    # Imported late, so that a prebuilt plan starts without loading onnx.
    from trt_infer_ros.models.onnx_file import weight_files

    return weight_files(path)
