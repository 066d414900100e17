# Three models on two cameras, in one node:
#   ros2 launch trt_infer_ros detect.launch.py params_file:=three_models.yaml
# Run it in the folder of the three ONNX files. Without a GPU, lower the rates as the log says.
/**:
  ros__parameters:
    image_topics: [front/image, rear/image]
    models: [people, parts, floor]
    people:  # front/image/people/detections and rear/image/people/detections
      model: yolo11n.onnx
      classes: [person]
      tracking: true
      priority: 1
      deadline_ms: 20
    parts:  # front/image/parts/detections and front/image/parts/masks
      model: yolov8n-seg.onnx
      image_topics: [front/image]
      max_rate_hz: 5
    floor:  # front/image/floor/labels, for the same frames as parts
      model: deeplab.onnx
      head: semantic
      mean: 0.5
      std: 0.5
      image_topics: [front/image]
      max_rate_hz: 5
