"""Matches each camera's 3D boxes to one set of tracks."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trt_infer_ros.settings import Settings
from trt_infer_ros.steps.fusion.clock import SharedClock
from trt_infer_ros.steps.fusion.track import Observation, Track, observations_of
from trt_infer_ros.steps.tracking.boxes import Assignment
from trt_infer_ros.telemetry.health.camera import SHORTEST_TIMEOUT_S
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.objects import ObjectList
from trt_infer_ros.transport.messages.spatial import Boxes3D, frame_of

LISTED_NS = 250_000_000  # for how long an object that no camera finds stays in the list
MEMORY_S = 2.0  # and for how long it keeps its id, as in the gap between two cameras
MATCH_MARGIN_M = 1.5  # the most by which a track's uncertainty widens the search for it
MERGE_MARGIN_M = 0.1  # and the search for its double


class _View(NamedTuple):
    """A camera's latest result."""

    frame: str
    tracks: set[Track]


class Fuser:
    """One model's list of objects. One thread calls it.

    A list speaks for all cameras, so there is none while one of them has no recent result:

        fuser.add(camera, boxes, arrived_ns)
        if not fuser.find_problem(cameras):
            publish(fuser.objects())
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._assign = Assignment()
        self._ids = itertools.count(1)
        self.reset()

    def reset(self) -> None:
        """Forgets every object. No id is used again."""
        self._clock = SharedClock()
        self._header = Header()
        self._tracks: list[Track] = []
        self._views: dict[int, _View] = {}
        self._names: Sequence[str] = ()

    def add(self, camera: int, boxes: Boxes3D, arrived_ns: int) -> None:
        """`arrived_ns` may be of any steady clock."""
        if self._must_restart(camera, boxes):
            self.reset()
        self._names = boxes.objects.names
        time_ns = self._clock.advance(camera, boxes.header.stamp_ns, arrived_ns)
        if time_ns == self._clock.now_ns:
            self._header = boxes.header
        self._views[camera] = _View(frame_of(boxes.header), set())
        if len(self._frames()) > 1:
            return
        self._forget_old()
        tracks = self._match(observations_of(boxes, time_ns))
        self._views[camera].tracks.update(tracks)
        self._note_companions(tracks)
        self._merge_doubles(camera)

    def find_problem(self, cameras: Iterable[int]) -> str | None:
        """Why there can be no list for these cameras now, and the fix."""
        frames = self._frames()
        if len(frames) > 1:
            names = " and ".join(sorted(frames))
            return f"the cameras' results are in the frames {names}.\nSet target_frame."
        for camera in cameras:
            if not self._is_fresh(camera):
                topic = self.settings.image_topics[camera]
                return f"{topic} has no recent 3D result.\nSee its health, or disable it."
        return None

    def objects(self) -> ObjectList:
        """As they are at the newest picture's stamp, the oldest first."""
        now_ns = self._clock.now_ns
        in_view = self._in_view()
        listed = []
        for track in self._tracks:
            if track in in_view or now_ns - track.time_ns < LISTED_NS:
                listed.append(track.as_object(now_ns))
        return ObjectList(self._header, listed)

    def _must_restart(self, camera: int, boxes: Boxes3D) -> bool:
        view = self._views.get(camera)
        if view is None:
            return False
        has_new_frame = view.frame != frame_of(boxes.header)
        has_new_model = tuple(boxes.objects.names) != tuple(self._names)
        has_looped = self._clock.has_restarted(camera, boxes.header.stamp_ns)
        return has_new_frame or has_new_model or has_looped

    def _is_fresh(self, camera: int) -> bool:
        if camera not in self._views:
            return False
        timeout_s = self.settings.stale_timeout_s or SHORTEST_TIMEOUT_S
        return self._clock.age_s(camera) <= max(timeout_s, self._clock.patience_s(camera))

    def _fresh_views(self) -> Iterator[_View]:
        for camera, view in self._views.items():
            if self._is_fresh(camera):
                yield view

    def _frames(self) -> set[str]:
        return {view.frame for view in self._fresh_views()}

    def _in_view(self) -> set[Track]:
        tracks: set[Track] = set()
        for view in self._fresh_views():
            tracks |= view.tracks
        return tracks

    def _forget_old(self) -> None:
        memory_s = self.settings.track_memory_s
        if memory_s is None:
            memory_s = max(MEMORY_S, *map(self._clock.patience_s, self._views))
        oldest_ns = self._clock.now_ns - round(memory_s * 1e9)
        in_view = self._in_view()
        self._tracks = [t for t in self._tracks if t in in_view or t.time_ns >= oldest_ns]

    def _match(self, observations: Sequence[Observation]) -> list[Track]:
        """A track for each. Two objects in one picture never get the same."""
        rows, columns = self._assign(_likelihoods(observations, self._tracks, MATCH_MARGIN_M))
        matches = dict(zip(rows.tolist(), columns.tolist(), strict=True))
        tracks = []
        for index, seen in enumerate(observations):
            if index in matches:
                track = self._tracks[matches[index]]
                track.update(seen)
            else:
                track = Track(next(self._ids), seen)
                self._tracks.append(track)
            tracks.append(track)
        return tracks

    def _note_companions(self, tracks: Sequence[Track]) -> None:
        together = {track.id for track in tracks}
        alive = {track.id for track in self._tracks}
        for track in tracks:
            track.companions = (track.companions & alive) | together

    def _merge_doubles(self, camera: int) -> None:
        """Two cameras may each have begun a track for one object. The older id stays."""
        own = self._views[camera].tracks
        ours = [track for track in self._tracks if track in own]
        in_view = self._in_view()
        theirs = [track for track in self._tracks if track in in_view and track not in own]
        gains = _likelihoods([track.as_observation() for track in ours], theirs, MERGE_MARGIN_M)
        for row, column in zip(*self._assign(gains), strict=True):
            older, younger = sorted((ours[row], theirs[column]), key=lambda track: track.id)
            if older.id in younger.companions:
                continue
            older.companions |= younger.companions
            self._tracks.remove(younger)
            for view in self._views.values():
                if younger in view.tracks:
                    view.tracks.remove(younger)
                    view.tracks.add(older)


def _likelihoods(
    observations: Sequence[Observation], tracks: Sequence[Track], margin_m: float
) -> np.ndarray:
    """[observations, tracks]. Only pairs that are near each other are looked at closely."""
    gains = np.zeros((len(observations), len(tracks)))
    if not gains.size:
        return gains
    places = np.array([track.position_at(observations[0].time_ns) for track in tracks])
    lengths = np.array([track.size.max() + track.leeway_m for track in tracks])
    for row, seen in enumerate(observations):
        distances = np.linalg.norm(places - seen.centre, axis=1)
        reaches = np.maximum(lengths, seen.size.max()) + seen.leeway_m + margin_m
        for column in np.flatnonzero(distances < reaches).tolist():
            gains[row, column] = tracks[column].likelihood(seen, margin_m)
    return gains
