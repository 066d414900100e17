"""nvarguscamerasrc, as its source has it: frames queue inside, and are stamped as they leave."""

import threading
from functools import cache


class Sensor:
    """Frames that the ISP has finished. Every pixel of one is its number."""

    def __init__(self, frames):
        self.waiting = list(range(frames))
        self.is_drained = threading.Event()


@cache
def register(gst):
    """Gives the element's class, whose `sensor` the test sets."""
    from gi.repository import GObject, GstBase

    class AbsentArgus(GstBase.BaseSrc):
        sensor = None

        def __init__(self):
            super().__init__()
            self.set_live(True)
            self.set_format(gst.Format.TIME)
            self.set_do_timestamp(True)

        def do_create(self, *_):
            if not self.sensor.waiting:
                self.sensor.is_drained.set()
                return gst.FlowReturn.EOS, None
            pixels = bytes([self.sensor.waiting.pop(0)]) * 64
            return gst.FlowReturn.OK, gst.Buffer.new_wrapped(pixels)

    caps = gst.Caps.from_string("video/x-raw,format=GRAY8,width=8,height=8,framerate=30/1")
    pad = gst.PadTemplate.new("src", gst.PadDirection.SRC, gst.PadPresence.ALWAYS, caps)
    GObject.type_register(AbsentArgus)
    AbsentArgus.set_metadata("Argus", "Source/Video", "A camera that is not there", "tests")
    AbsentArgus.add_pad_template(pad)
    assert gst.Element.register(None, "nvarguscamerasrc", gst.Rank.NONE, AbsentArgus)
    return AbsentArgus
