"""The document incident.json."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from typing import Any

from trt_infer_ros.incidents.contents import CameraNames, Contents, Trigger
from trt_infer_ros.incidents.incident import VERSION

Places = dict[tuple[int, int], int]


def picture_topics(cameras: Sequence[CameraNames]) -> list[tuple[str, str]]:
    """For each camera, the bag's topics of its exact frames and of all its frames as JPEGs."""
    plain = [each.image.removesuffix("/compressed") for each in cameras]
    names = []
    for camera, name in zip(cameras, plain, strict=True):
        if name and plain.count(name) == 1:
            names.append((name, f"{name}/compressed"))
        else:
            names.append((f"{camera.image}/exact", f"{camera.image}/exact/compressed"))
    return names


def describe(contents: Contents) -> dict[str, Any]:
    """A `frame` is a picture's number among its camera's in the bag, from 0."""
    places = contents.places()
    triggered = datetime.fromtimestamp(contents.triggers[0].time_ns / 1e9, timezone.utc)
    return {
        "version": VERSION,
        "name": contents.name,
        "node": contents.node,
        "time": triggered.isoformat(timespec="milliseconds"),
        "triggers": [_trigger(contents, each, places) for each in contents.triggers],
        "slow_frames": _slow_frames(contents, places),
        "health": _health(contents),
        "cameras": _cameras(contents, places),
        "missed_pictures": contents.missed_pictures,
        "results": _results(contents, places),
    }


def _trigger(contents: Contents, trigger: Trigger, places: Places) -> dict[str, Any]:
    frames = []
    for picture in trigger.pictures:
        frames.append(
            {
                "topic": contents.cameras[picture.camera].image,
                "frame": places[picture.camera, picture.time_ns],
                "stamp_ns": picture.header.stamp_ns,
            }
        )
    return {
        "rule": trigger.rule,
        "text": trigger.text,
        "time_ns": trigger.time_ns,
        "model": trigger.model,
        "frames": frames,
    }


def _slow_frames(contents: Contents, places: Places) -> Iterator[dict[str, Any]]:
    for answer in contents.answers:
        if answer.slow:
            yield answer.slow._asdict() | {"frame": places.get((answer.camera, answer.time_ns))}


def _health(contents: Contents) -> Iterator[dict[str, Any]]:
    for change in contents.health:
        yield {
            "model": change.model,
            "topic": contents.cameras[change.camera].image,
            "time_ns": change.time_ns,
            "message": change.message,
        }


def _cameras(contents: Contents, places: Places) -> Iterator[dict[str, Any]]:
    for camera, (exact_topic, jpeg_topic) in enumerate(picture_topics(contents.cameras)):
        own = [each for each in contents.pictures if each.camera == camera]
        if not own:
            continue
        yield {
            "topic": contents.cameras[camera].image,
            "encoding": own[-1].encoding.name,
            "frames": len(own),
            "exact_frames": [places[camera, each.time_ns] for each in own if each.is_exact],
            "exact_topic": exact_topic,
            "jpeg_topic": jpeg_topic,
        }


def _results(contents: Contents, places: Places) -> Iterator[dict[str, Any]]:
    for answer in contents.answers:
        messages = {}
        for name, message in answer.results.items():
            messages[name] = {"topic": message.topic, "time_ns": message.time_ns}
        yield {
            "model": answer.model,
            "topic": contents.cameras[answer.camera].image,
            "frame": places.get((answer.camera, answer.time_ns)),
            "stamp_ns": answer.stamp_ns,
            "time_ns": answer.time_ns,
            "device": answer.device,
            "batch_size": answer.batch_size,
            "late": answer.is_late,
            "stage_ms": {stage: round(ms, 4) for stage, ms in answer.stage_ms.items()},
            "messages": messages,
        }
