# For JetPack 6.1 and 6.2, with ROS 2 Humble. On the Jetson, from the root of the checkout:
#
#     docker build -f deploy/jetpack6.Dockerfile -t trt_infer_ros .
#     docker run --restart unless-stopped --runtime nvidia --network host --ipc host \
#         --user $(id -u) --group-add video --group-add $(getent group render | cut -d: -f3) \
#         -e ROS_DOMAIN_ID -v trt_infer:/var/lib/trt_infer -v /etc/trt_infer:/etc/trt_infer:ro \
#         trt_infer_ros
#
# Shared frames and DDS need the host's /dev/shm, and the camera driver's user.
FROM nvcr.io/nvidia/l4t-jetpack:r36.4.0

ARG DEBIAN_FRONTEND=noninteractive
ADD https://raw.githubusercontent.com/ros/rosdistro/master/ros.key /usr/share/keyrings/ros.gpg
# g++ is for 'trt-infer share'.
RUN chmod 644 /usr/share/keyrings/ros.gpg \
    && echo "deb [signed-by=/usr/share/keyrings/ros.gpg] http://packages.ros.org/ros2/ubuntu jammy main" \
        >/etc/apt/sources.list.d/ros2.list \
    && apt-get update \
    && apt-get install -y --no-install-recommends \
        g++ python3-numpy python3-opencv python3-venv \
        ros-humble-ros-core ros-humble-tf2-ros-py ros-humble-vision-msgs \
    && rm -rf /var/lib/apt/lists/*

COPY . /opt/src/trt_infer_ros
RUN PIP_NO_CACHE_DIR=1 /opt/src/trt_infer_ros/deploy/install humble cpu,cuda12,bags

# The cache and ROS's logs, for whichever user runs the container.
RUN mkdir -p -m 1777 /var/lib/trt_infer
ENV HOME=/var/lib/trt_infer
ENV NVIDIA_VISIBLE_DEVICES=all
ENV NVIDIA_DRIVER_CAPABILITIES=all

STOPSIGNAL SIGINT
ENTRYPOINT ["/opt/trt_infer/bin/with-ros"]
CMD ["ros2", "launch", "trt_infer_ros", "detect.launch.py", \
    "params_file:=/etc/trt_infer/params.yaml", "respawn:=true"]
