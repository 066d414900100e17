"""The definitions of messages, which let a viewer decode a bag on a machine without ROS."""

import re

from trt_infer_ros.storage import sourced_prefixes

_HEADER = "std_msgs/Header header"
_XYZ = "float64 x; float64 y; float64 z"
# The fields of all that this package writes, so that writing needs no ROS either.
_FIELDS = {
    "builtin_interfaces/Time": "int32 sec; uint32 nanosec",
    "std_msgs/Header": "builtin_interfaces/Time stamp; string frame_id",
    "std_msgs/String": "string data",
    "geometry_msgs/Point": _XYZ,
    "geometry_msgs/Vector3": _XYZ,
    "geometry_msgs/Quaternion": f"{_XYZ}; float64 w",
    "geometry_msgs/Pose": "Point position; Quaternion orientation",
    "geometry_msgs/PoseWithCovariance": "Pose pose; float64[36] covariance",
    "sensor_msgs/CompressedImage": f"{_HEADER}; string format; uint8[] data",
    "sensor_msgs/Image": f"{_HEADER}; uint32 height; uint32 width; string encoding; "
    "uint8 is_bigendian; uint32 step; uint8[] data",
    "sensor_msgs/PointField": "uint8 INT8=1; uint8 UINT8=2; uint8 INT16=3; uint8 UINT16=4; "
    "uint8 INT32=5; uint8 UINT32=6; uint8 FLOAT32=7; uint8 FLOAT64=8; "
    "string name; uint32 offset; uint8 datatype; uint32 count",
    "sensor_msgs/PointCloud2": f"{_HEADER}; uint32 height; uint32 width; PointField[] fields; "
    "bool is_bigendian; uint32 point_step; uint32 row_step; uint8[] data; bool is_dense",
    "vision_msgs/Point2D": "float64 x; float64 y",
    "vision_msgs/Pose2D": "Point2D position; float64 theta",
    "vision_msgs/BoundingBox2D": "Pose2D center; float64 size_x; float64 size_y",
    "vision_msgs/BoundingBox3D": "geometry_msgs/Pose center; geometry_msgs/Vector3 size",
    "vision_msgs/ObjectHypothesis": "string class_id; float64 score",
    "vision_msgs/ObjectHypothesisWithPose": "ObjectHypothesis hypothesis; "
    "geometry_msgs/PoseWithCovariance pose",
    "vision_msgs/Classification": f"{_HEADER}; ObjectHypothesis[] results",
    "vision_msgs/VisionClass": "uint16 class_id; string class_name",
    "vision_msgs/LabelInfo": f"{_HEADER}; VisionClass[] class_map; float32 threshold",
    "builtin_interfaces/Duration": "int32 sec; uint32 nanosec",
    "std_msgs/ColorRGBA": "float32 r; float32 g; float32 b; float32 a",
    "visualization_msgs/UVCoordinate": "float32 u; float32 v",
    "visualization_msgs/MeshFile": "string filename; uint8[] data",
    "visualization_msgs/MarkerArray": "Marker[] markers",
    "visualization_msgs/Marker": f"{_HEADER}; string ns; int32 id; int32 type; int32 action; "
    "geometry_msgs/Pose pose; geometry_msgs/Vector3 scale; std_msgs/ColorRGBA color; "
    "builtin_interfaces/Duration lifetime; bool frame_locked; geometry_msgs/Point[] points; "
    "std_msgs/ColorRGBA[] colors; string texture_resource; sensor_msgs/CompressedImage texture; "
    "UVCoordinate[] uv_coordinates; string text; string mesh_resource; MeshFile mesh_file; "
    "bool mesh_use_embedded_materials",
}
for _n in "23":
    _FIELDS[f"vision_msgs/Detection{_n}DArray"] = f"{_HEADER}; Detection{_n}D[] detections"
    _FIELDS[f"vision_msgs/Detection{_n}D"] = (
        f"{_HEADER}; ObjectHypothesisWithPose[] results; BoundingBox{_n}D bbox; string id"
    )
_BUILT_IN = {name: fields.replace("; ", "\n") + "\n" for name, fields in _FIELDS.items()}
_NESTED_TYPE = re.compile(r"^[ \t]*(?:(\w+)/)?([A-Z]\w*)(?:\[.*?\])?[ \t]+\w", re.MULTILINE)


def full_definition(type: str) -> str | None:
    """The `ros2msg` schema of `package/msg/Name`: its text, then that of each type within it."""
    names = [type.replace("/msg/", "/")]
    texts = []
    for name in names:  # which grows as nested types turn up
        text = _BUILT_IN.get(name) or _installed(name)
        if text is None:
            return None
        if name == names[0]:
            texts.append(text)
        else:
            texts.append(f"{'=' * 80}\nMSG: {name}\n{text}")
        own_package = name.partition("/")[0]
        for package, nested in _NESTED_TYPE.findall(text):
            found = f"{package or own_package}/{nested}"
            if found not in names:
                names.append(found)
    return "\n".join(texts)


def _installed(name: str) -> str | None:
    package, _, message = name.partition("/")
    for prefix in sourced_prefixes():
        file = prefix / "share" / package / "msg" / f"{message}.msg"
        if file.is_file():
            return file.read_text(encoding="utf-8")
    return None
