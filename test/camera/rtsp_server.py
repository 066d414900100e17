"""Serves a red picture on this machine, as /h264 and /jpeg.

The arguments are the port and, if it is to ask for one, the password of the user `me`.
"""

import sys

import gi

gi.require_versions({"Gst": "1.0", "GstRtsp": "1.0", "GstRtspServer": "1.0"})
from gi.repository import GLib, Gst, GstRtsp, GstRtspServer  # noqa: E402

Gst.init([])
RED = "videotestsrc is-live=true pattern=red ! video/x-raw,format=I420,width=320,height=240"
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=sys.argv[1])
if password := "".join(sys.argv[2:]):
    token = GstRtspServer.RTSPToken()
    token.set_string("media.factory.role", "viewer")
    auth = GstRtspServer.RTSPAuth()
    auth.add_basic(GstRtspServer.RTSPAuth.make_basic("me", password), token)
    server.set_auth(auth)
for name, encoder in {
    "h264": "x264enc tune=zerolatency key-int-max=5 ! rtph264pay config-interval=1",
    "jpeg": "jpegenc ! rtpjpegpay",
}.items():
    factory = GstRtspServer.RTSPMediaFactory()
    factory.set_launch(f"( {RED} ! {encoder} name=pay0 )")
    factory.set_protocols(GstRtsp.RTSPLowerTrans.TCP)  # UDP would listen on every interface
    if password:
        role = "viewer, media.factory.access=true, media.factory.construct=true"
        factory.add_role_from_structure(Gst.Structure.new_from_string(role))
    server.get_mount_points().add_factory(f"/{name}", factory)
if server.attach():
    print("ready", flush=True)
    GLib.MainLoop().run()
