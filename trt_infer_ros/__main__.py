import sys

from trt_infer_ros.tools.cli.main import main

sys.exit(main())
