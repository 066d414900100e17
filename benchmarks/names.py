"""The contenders and figures that the scenarios measure and the targets read."""

DDS, SHARED = "this node, DDS", "this node, shared frames"
CPU_JPEG, GPU_JPEG = "CPU decoder", "default decoder"
ALLOCATED = "from allocate"
RAW_BAG, ON_ARRAYS = "raw 640x480 bag", "Detector on arrays"
JPEG_BAG, PLAIN_LOOP = "1080p JPEG bag", "imdecode and detect"

TO_RESULT, TO_RESULT_P99 = "camera to result p50 ms", "camera to result p99 ms"
TOTAL, CPU, RATE = "total p50 ms", "CPU ms a frame", "frames/s"
GPU_DECODED = "decoded on the GPU"
ENGINE = "engine ms"
