"""Makes the INT8 calibrations that ship with the built-in models, from a folder of photos.

scripts/run python scripts/calibrate_builtins.py PHOTOS [--model NAME] [--min-agreement SHARE]
"""

import argparse
import logging
import sys
from dataclasses import replace
from pathlib import Path

from trt_infer_ros.building.precision.calibrate import calibrate
from trt_infer_ros.building.precision.frames import CalibrationFrames
from trt_infer_ros.building.precision.summary import Summary
from trt_infer_ros.building.standard_model import StandardModel
from trt_infer_ros.errors import TrtInferError
from trt_infer_ros.models.builtin import BUILTINS, Builtin, ships_scales
from trt_infer_ros.settings import Settings
from trt_infer_ros.storage import write_atomically

WITH_SCALES = list(filter(ships_scales, BUILTINS))


def write_cache(builtin: Builtin, photos: Path, floor: float) -> None:
    assert builtin.calibration
    settings = Settings.parse({"model": builtin.name})
    proto, model, _ = StandardModel.load(builtin.onnx(settings), settings)
    frames = CalibrationFrames(photos, settings.calibration_frames)
    calibration = replace(calibrate(proto, model, frames, floor), model=builtin.weights_sha256)
    write_atomically(builtin.calibration, calibration.to_bytes())
    print(f"{builtin.calibration}: {Summary.of(calibration, proto)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path, help="a folder of varied photos")
    parser.add_argument("--model", choices=WITH_SCALES, help="only this model (default: all)")
    parser.add_argument("--min-agreement", type=float, default=Settings().min_agreement)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        for name in [arguments.model] if arguments.model else WITH_SCALES:
            write_cache(BUILTINS[name], arguments.photos, arguments.min_agreement)
    except TrtInferError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
