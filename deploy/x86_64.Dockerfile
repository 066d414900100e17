# For x86-64 with a driver for CUDA 13, with ROS 2 Jazzy. From the root of the checkout:
#
#     docker build -f deploy/x86_64.Dockerfile -t trt_infer_ros .
#     docker run --restart unless-stopped --gpus all --network host --ipc host \
#         --user $(id -u) \
#         -e ROS_DOMAIN_ID -v trt_infer:/var/lib/trt_infer -v /etc/trt_infer:/etc/trt_infer:ro \
#         trt_infer_ros
#
# Shared frames and DDS need the host's /dev/shm, and the camera driver's user.
FROM ros:jazzy-ros-core

ARG DEBIAN_FRONTEND=noninteractive
# g++ is for 'trt-infer share'.
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        g++ python3-numpy python3-venv ros-jazzy-tf2-ros-py ros-jazzy-vision-msgs \
    && rm -rf /var/lib/apt/lists/*

COPY . /opt/src/trt_infer_ros
# An engine suits one version of TensorRT, so a new image must not bring another.
RUN PIP_NO_CACHE_DIR=1 /opt/src/trt_infer_ros/deploy/install jazzy cpu,cuda13,bags \
    tensorrt-cu13==11.4.0.106 nvidia-cuda-nvrtc~=13.0 nvidia-nvjpeg~=13.0

# The cache and ROS's logs, for whichever user runs the container.
RUN mkdir -p -m 1777 /var/lib/trt_infer
ENV HOME=/var/lib/trt_infer
ENV NVIDIA_VISIBLE_DEVICES=all
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video

STOPSIGNAL SIGINT
ENTRYPOINT ["/opt/trt_infer/bin/with-ros"]
CMD ["ros2", "launch", "trt_infer_ros", "detect.launch.py", \
    "params_file:=/etc/trt_infer/params.yaml", "respawn:=true"]
