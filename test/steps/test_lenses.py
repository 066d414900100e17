"""Objects are placed through any lens, or not at all if the CameraInfo cannot be right."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.rgbd import OPTICAL, STRAIGHT, VGA, K, Rig, camera_info, flat, matrix, tf_message
from support.tracks import as_detections

from trt_infer_ros.images.depth import DepthImage
from trt_infer_ros.steps.spatial.camera_infos import InfoTopics
from trt_infer_ros.steps.spatial.intrinsics import choose_intrinsics
from trt_infer_ros.steps.spatial.rays import rays_at
from trt_infer_ros.steps.spatial.surfaces import find_surfaces
from trt_infer_ros.transport.messages.spatial import CameraInfo

STILL, NAN = np.zeros(3), float("nan")
WIDE, FISHEYE, STALE = (420, 420, 325, 235), (180, 180, 319.5, 239.5), (277, 277, 160, 120)
BARREL = -0.28, 0.07, 0.001, -0.002, 0
RATIONAL = 0.52, -2.7, 0.0005, -0.0002, 1.6, 0.4, -2.5, 1.5
PRISM = *RATIONAL, 0.004, -0.001, 0.003, 0.001
# From OpenCV's calibration of a mild lens. Each is 0/0 on a ring inside the picture.
RINGED = [
    (-1.95235, -2.0583, 0.00029, 0.00119, 1.78667, -2.04688, -1.66485, 1.39328),
    (-1.40061, -0.31483, 0.00088, 0.00076, -1.66589, -1.49921, 0.03396, -1.96979),
]
LENSES = [
    ("plumb_bob", WIDE, ()),
    ("", WIDE, (0,) * 5),
    ("unheard_of", WIDE, (0,) * 5),
    ("", WIDE, BARREL),
    ("plumb_bob", WIDE, BARREL[:4]),
    ("plumb_bob", WIDE, (0.2, 0.05, 0, 0, 0.01)),
    ("plumb_bob", WIDE, (-0.3, 0, 0, 0, 0)),  # it folds back inside the picture's corners
    ("rational_polynomial", WIDE, RATIONAL),
    ("rational_polynomial", WIDE, PRISM),
    ("rational_polynomial", WIDE, (*PRISM, 0.02, -0.01)),
    ("equidistant", FISHEYE, ()),
    ("equidistant", FISHEYE, (-0.01, 0.04, -0.04, 0.007)),
    ("equidistant", FISHEYE, (-0.01, 0.04, -0.04, 0.007, 0)),
]


def project(points, k, d=(), model=""):
    """OpenCV's pixels, measured from the picture's corner."""
    points = np.array(points, float).reshape(-1, 1, 3)
    camera = matrix(*k)[:, :3].copy()
    if model == "equidistant":
        d = np.array([*d, 0, 0, 0, 0][:4], float)
        return cv2.fisheye.projectPoints(points, STILL, STILL, camera, d)[0][:, 0] + 0.5
    d = np.array(d or [0] * 4, float)
    return cv2.projectPoints(points, STILL, STILL, camera, d)[0][:, 0] + 0.5


def plate(centre, *lens, size=VGA):
    """The depth, the box and the picture's size, for a plate before a wall."""
    steps = np.linspace(-0.15, 0.15, 9)
    pixels = project([np.add(centre, (x, y, 0)) for x in steps for y in steps], *lens)
    depth = flat(6, shape=size[::-1])
    outline = cv2.convexHull(np.rint((pixels - 0.5) * 16).astype(np.int32))
    cv2.fillConvexPoly(depth, outline, centre[2], shift=4)
    return depth, [*pixels.min(axis=0), *pixels.max(axis=0)], size


def assert_places(rig, *lens, centre=(0.6, -0.4, 2), size=VGA):
    np.testing.assert_allclose(rig.centre(*plate(centre, *lens, size=size)), centre, atol=0.02)


@pytest.mark.parametrize(("model", "k", "d"), LENSES)
def test_a_raw_picture_is_undistorted(model, k, d):
    info = camera_info(k, p=(k[0] * 0.8, k[1] * 0.9, 320, 240), d=d, model=model)
    for centre in ((0, 0, 2), (1.3, 0.1, 2), (-1.1, -0.8, 2)):
        assert_places(Rig(info=info), k, d, model, centre=centre)


@pytest.mark.parametrize(("model", "k", "d"), LENSES)
def test_every_ray_returns_to_its_pixel(model, k, d):
    camera = choose_intrinsics(CameraInfo.read(camera_info(k, d=d, model=model)), "/raw", None)
    x, y = np.meshgrid(np.linspace(0, 640, 50), np.linspace(0, 480, 40))
    across, down = rays_at(camera, x, y)
    has_ray = np.isfinite(across)
    rays = np.column_stack([across[has_ray], down[has_ray], np.ones(has_ray.sum())])
    errors = project(rays, k, d, model) - np.column_stack([x[has_ray], y[has_ray]])
    assert has_ray.mean() > (0.55 if model == "equidistant" or d[:1] == (-0.3,) else 0.99)
    assert np.median(np.abs(errors)) < 0.2 and np.abs(errors).max() < 2


@pytest.mark.parametrize("d", RINGED)
def test_a_rational_model_s_ring_of_poles_hides_nothing(d):
    info = camera_info(WIDE, d=d, model="rational_polynomial")
    camera = choose_intrinsics(CameraInfo.read(info), "/raw", None)
    x, y = np.meshgrid(np.linspace(20, 620, 120), np.linspace(40, 440, 80))
    across, down = rays_at(camera, x, y)
    assert np.abs(across - (x - 325) / 420).max() < 0.03
    assert np.abs(down - (y - 235) / 420).max() < 0.03
    assert_places(Rig(info=info), WIDE, d, centre=(1.25, 0.7, 2))


def test_rectified_depth_is_sampled_where_the_raw_picture_s_object_is():
    p = 300, 330, 320, 240
    centre = 1.3, 0.7, 2
    depth, _, _ = plate(centre, p)
    _, box, _ = plate(centre, WIDE, BARREL)
    rig = Rig(depth_topic="/depth_registered/image_rect", info=camera_info(WIDE, p, BARREL))
    np.testing.assert_allclose(rig.centre(depth, box, VGA), centre, atol=0.02)


def test_a_fisheye_places_what_is_near_90_degrees_and_nothing_past_it():
    info = camera_info(FISHEYE, model="equidistant")
    assert_places(Rig(info=info), FISHEYE, (), "equidistant", centre=(1.5, 0, 0.5))
    camera = choose_intrinsics(CameraInfo.read(info), "/raw", None)
    found = as_detections([(605, 220, 640, 260), (560, 220, 600, 260)])
    points = np.array([[[580, 240, 1], [630, 240, 1]]] * 2, np.float32)
    surfaces = find_surfaces(replace(found, keypoints=points), VGA, DepthImage(flat(0.5)), camera)
    assert surfaces.indices.tolist() == [1] and np.isfinite(surfaces.points).all()
    assert surfaces.keypoints[0, 0, 0] == pytest.approx(0.5 * np.tan(260 / 180), rel=0.01)
    assert np.isnan(surfaces.keypoints[0, 1, 0]) and surfaces.keypoints[0, 1, 3] == 0
    assert not len(find_surfaces(found[[]], VGA, DepthImage(flat(1)), camera).indices)


@pytest.mark.parametrize(
    ("topic", "rectified", "uses_p"),
    [
        ("/cam/image_rect_color", None, True),
        ("/cam/rectified/image", None, True),
        ("/cam/image_raw", True, True),
        ("/cam/image_rect", False, False),
        ("/direct/image_unrectified", None, False),
    ],
)
def test_a_rectified_picture_uses_p(topic, rectified, uses_p):
    p = 340, 380, 330, 232
    rig = Rig(topic=topic, rectified=rectified, info=camera_info(WIDE, p, BARREL))
    assert_places(rig, *([p] if uses_p else [WIDE, BARREL]))


def test_a_rectified_picture_needs_no_known_distortion_model():
    assert_places(Rig(rectified=True, info=camera_info(d=(0.5, 1), model="double_sphere")), K)


@pytest.mark.parametrize(
    ("frame", "topic", "x"),
    [
        ("left_optical", "/right/image_rect", 0.62),
        ("right_optical", "/right/image_rect", 0.5),
        ("right_stereo_left_optical", "/right_stereo/right/image_rect", 0.62),
        ("left_stereo_right_optical", "/left_stereo/right/image_rect", 0.5),
        ("oak_left_camera_optical_frame", "/oak/left/image_rect", 0.5),
    ],
)
def test_a_stereo_camera_places_in_the_frame_that_it_names(frame, topic, x):
    turn = cv2.Rodrigues(np.array([0, 0.03, 0.01]))[0]
    info = camera_info(WIDE, (*K, -525 * 0.12), BARREL, frame=frame, r=turn)
    centre = Rig(frame, topic, info=info).centre(*plate((0.5, 0, 2), K))
    np.testing.assert_allclose(centre, [x, 0, 2], atol=0.01)


@pytest.mark.parametrize(
    ("fields", "k", "size"),
    [
        ({"binning": (2, 2)}, (210, 210, 162.25, 117.25), (320, 240)),
        ({"binning": (2, 1)}, (210, 420, 162.25, 235), (320, 480)),
        ({"roi": (300, 40, 340, 240)}, (420, 420, 25, 195), (340, 240)),
        ({"roi": (300, 40, 340, 240), "binning": (2, 2)}, (210, 210, 12.25, 97.25), (170, 120)),
        ({"size": (0, 0)}, WIDE, VGA),
        ({}, (840, 840, 650.5, 470.5), (1280, 960)),
    ],
)
def test_binning_a_window_and_another_resolution(fields, k, size):
    assert_places(Rig(info=camera_info(WIDE, d=BARREL, **fields)), k, BARREL, size=size)


@pytest.mark.parametrize("centre", [(350, 215), (260, 250), (380, 240), (200, 240), (320, 330)])
def test_a_principal_point_may_be_off_centre(centre):
    k = 525, 525, *centre
    assert_places(Rig(info=camera_info(k)), k)


@pytest.mark.parametrize("topic", ["/image_raw", "/image_rect"])
@pytest.mark.parametrize("wrong", [STALE, (0, 0, 0, 0), (1050, 1050, 640, 480)])
def test_without_distortion_the_sound_matrix_stands_in(topic, wrong):
    assert_places(Rig(topic=topic, info=camera_info(K, wrong)), K)
    assert_places(Rig(topic=topic, info=camera_info(wrong, K)), K)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"k": STALE}, "K is for about 320x240"),
        ({"k": STALE, "p": K, "d": BARREL}, "K is for about 320x240"),
        ({"k": (900, 900, 645, 355)}, "K is for about 1290x710"),
        ({"k": (610, 610, 428, 236)}, "K is for about 856x472"),
        ({"k": (394, 394, 240, 180)}, "K is for about 480x360"),
        ({"k": (525, 525, 0, 0)}, "K is for about 0x0"),
        ({"k": STALE, "size": (0, 0)}, "its size is 640x480"),
        ({"p": (262, 262, 320, 240)}, "525 in K and 262 in P"),
        ({"k": (0, 0, 0, 0)}, "no usable focal length"),
        ({"k": (1, 1, 320, 240)}, "no usable focal length"),
        ({"k": (525, NAN, 320, 240), "p": K}, "not a number"),
        ({"d": (0.1, NAN, 0, 0, 0)}, "not a number"),
        ({"d": (0.5, 1), "model": "double_sphere"}, "'double_sphere' is not known"),
        ({"d": (0.1,) * 5, "model": "equidistant"}, "has 5 coefficients"),
        ({"frame": "rear"}, "for the frame 'rear'"),
        ({"k": (900, 900, 640, 360), "size": (1280, 720)}, "it is for 1280x720"),
    ],
)
def test_a_camera_info_that_cannot_be_right_places_nothing(fields, words):
    Rig(info=camera_info(**fields)).assert_refuses("bad_geometry", words)


def test_a_rectified_picture_s_own_faults():
    for p, words in ((STALE, "P is for about 320x240"), ((*K, -525 * 120), "baseline of 120 m")):
        Rig(rectified=True, info=camera_info(K, p, BARREL)).assert_refuses("bad_geometry", words)


def test_rectified_settles_which_of_two_focal_lengths_is_meant():
    assert_places(Rig(rectified=False, info=camera_info(p=(262, 262, 320, 240))), K)


def test_a_camera_finds_its_own_among_the_camera_infos_of_one_topic():
    rig = Rig()
    rig.camera.read_info("/info", camera_info(WIDE, frame="rear"))
    assert_places(rig, K)


CORNER = 1.3, 0.7, 2  # where the lens matters
BARREL_INFO = camera_info(WIDE, K, BARREL)


@pytest.mark.parametrize(
    ("image", "depth", "given", "names"),
    [
        ("/rgb/raw", "/d/raw", None, ["/d/camera_info", "/rgb/camera_info"]),
        (
            "/rgb/raw/compressed",
            "/d/raw/compressedDepth",
            "auto",
            ["/d/camera_info", "/rgb/camera_info"],
        ),
        ("/cam/image", "/cam/depth", None, ["/cam/camera_info"]),
        ("/rgb/raw", "/d/raw", "/mine", ["/mine"]),
    ],
)
def test_which_camera_infos_are_read(image, depth, given, names):
    assert InfoTopics.choose(image, depth, given).names == names


@pytest.mark.parametrize("info", [camera_info(WIDE), camera_info((0, 0, 0, 0)), False])
def test_a_raw_picture_s_own_lens_is_used_where_the_depth_s_has_no_distortion(info):
    assert_places(Rig(info=info, picture_info=BARREL_INFO), WIDE, BARREL, centre=CORNER)


def test_the_depth_s_lens_is_kept_if_it_has_distortion_or_the_picture_is_rectified():
    assert_places(Rig(info=BARREL_INFO, picture_info=camera_info()), WIDE, BARREL, centre=CORNER)
    for options in ({"topic": "/image_rect"}, {"rectified": True}):
        assert_places(Rig(picture_info=camera_info(WIDE, d=BARREL), **options), K)


def test_a_rectified_picture_s_camera_info_is_enough():
    assert_places(Rig(topic="/image_rect", info=False, picture_info=BARREL_INFO), K)


@pytest.mark.parametrize(
    "info",
    [
        camera_info(WIDE, d=BARREL, frame="rear"),
        camera_info(WIDE, d=BARREL, frame=""),
        camera_info((900, 900, 640, 360), d=BARREL, size=(1280, 720)),
        camera_info(STALE, d=BARREL),
        camera_info((0, 0, 0, 0)),
        camera_info(WIDE, d=(NAN,) * 5),
        camera_info(WIDE, d=(0.5, 1), model="double_sphere"),
        BARREL_INFO[:40],
    ],
    ids=["frame", "no frame", "shape", "stale", "uncalibrated", "nan", "model", "cut"],
)
def test_a_bad_camera_info_beside_the_picture_spoils_nothing(info):
    assert_places(Rig(picture_info=info), K)


def test_a_bad_camera_info_beside_the_picture_is_named_if_it_is_the_only_one():
    rig = Rig(info=False, picture_info=camera_info(frame="rear"))
    rig.assert_refuses(
        "bad_geometry", "on /picture_info cannot be used: it is for the frame 'rear'"
    )


@pytest.mark.parametrize(
    ("info", "p"), [(camera_info((300, 330, 320, 240)), (300, 330, 320, 240)), (False, WIDE)]
)
def test_rectified_depth_keeps_its_projection_beside_the_picture_s_lens(info, p):
    depth, _, _ = plate(CORNER, p)
    _, box, _ = plate(CORNER, WIDE, BARREL)
    picture_info = camera_info(WIDE, d=BARREL)
    rig = Rig(depth_topic="/depth/image_rect", info=info, picture_info=picture_info)
    np.testing.assert_allclose(rig.centre(depth, box), CORNER, atol=0.02)


def infrared_rig(shift=(0, 0, 0), turn=STRAIGHT, parent="link", **options):
    """With the frames of a RealSense."""
    rig = Rig("infra_optical", "/infra1/image_rect_raw", **options)
    links = [
        ("link", "depth", (0, 0, 0), STRAIGHT),
        ("depth", "depth_optical", (0, 0, 0), OPTICAL),
        (parent, "infra", shift, turn),
        ("infra", "infra_optical", (0, 0, 0), OPTICAL),
    ]
    rig.mounts.read(tf_message(*links))
    return rig


@pytest.mark.parametrize(
    ("k", "info", "picture_info"),
    [
        (K, camera_info(frame="depth_optical"), None),
        (K, camera_info(frame="infra_optical"), None),
        (K, False, camera_info(frame="infra_optical")),
        (WIDE, camera_info(WIDE, frame="depth_optical"), camera_info(frame="infra_optical")),
    ],
    ids=["the depth's", "one that is named", "the picture's", "two views"],
)
def test_frames_that_coincide_are_one(k, info, picture_info):
    centre = 0.9, -0.4, 2
    rig = infrared_rig(info=info, picture_info=picture_info)
    rig.depth(1000, plate(centre, k)[0], frame="depth_optical")
    np.testing.assert_allclose(rig.picture(1000, plate(centre, K)[1]), [centre], atol=0.02)
    assert rig.results[0].header.frame_id == b"infra_optical"


@pytest.mark.parametrize(
    "mount", [{"shift": (0, 0.015, 0)}, {"turn": (0, 0, 0.005, 1)}, {"parent": "elsewhere"}]
)
def test_frames_that_are_apart_or_not_linked_are_not_registered(mount):
    rig = infrared_rig(**mount)
    rig.depth(1000, 2, frame="depth_optical")
    assert np.isnan(rig.picture(1000)).all()
    assert rig.locator.counts["frames_unregistered"] == 1
