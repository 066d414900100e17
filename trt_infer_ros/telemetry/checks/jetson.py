"""Is this Jetson supported, and is it running as fast as it can?"""

from collections.abc import Iterator

from trt_infer_ros.telemetry.findings import Finding, Level
from trt_infer_ros.telemetry.machine.jetson import Jetson, SpeedState

_FIRST_SUPPORTED_L4T = 36


def check_jetson(jetson: Jetson) -> Iterator[Finding]:
    """Its module, release, speed, CPU cores, temperature and power supply."""
    yield _check_module(jetson)
    if jetson.l4t:
        yield _check_release(jetson, jetson.l4t)
    yield from check_speed(jetson.speed)
    yield _check_cores(jetson.offline_cores)
    if jetson.celsius:
        zone, celsius = max(jetson.celsius.items(), key=lambda reading: reading[1])
        yield Finding("temperature", Level.OK, f"The hottest zone is {zone}, at {celsius:.0f} C.")
    if jetson.overcurrent_events:
        yield Finding(
            "overcurrent",
            Level.WARN,
            f"Over-current has cut the clocks {jetson.overcurrent_events} times since boot. "
            "Each cut is a latency spike.",
            "If the count grows under your load, choose a mode with a power budget: "
            "`grep POWER_MODEL /etc/nvpmodel.conf`, then `sudo nvpmodel -m ID`",
        )


def check_speed(speed: SpeedState) -> Iterator[Finding]:
    """The power mode, the clocks and thermal throttling."""
    yield _check_power_mode(speed)
    yield _check_clocks(speed)
    if speed.throttled_by:
        yield Finding(
            "throttling",
            Level.WARN,
            f"Heat is holding the clocks down ({', '.join(speed.throttled_by)}).",
            "Check the heat sink and airflow, and run the fan flat out: `sudo jetson_clocks --fan`",
        )
    elif speed.throttled_by is not None:
        yield Finding("throttling", Level.OK, "No thermal throttling.")


def _check_module(jetson: Jetson) -> Finding:
    if not jetson.module:
        message = "A Jetson whose module is unknown: the device tree is hidden, as in a container."
        return Finding("module", Level.OK, message, "On the host: `cat /proc/device-tree/model`")
    words = {None: "an unknown number of DLA cores", 0: "no DLA", 1: "1 DLA core"}
    cores = words.get(jetson.module.dla_cores, f"{jetson.module.dla_cores} DLA cores")
    return Finding("module", Level.OK, f"{jetson.module.name}, with {cores}.")


def _check_release(jetson: Jetson, l4t: str) -> Finding:
    release = f"L4T {l4t}"
    if jetson.jetpack:
        release = f"JetPack {jetson.jetpack} ({release})"
    major = int(l4t.split(".")[0])
    if major >= _FIRST_SUPPORTED_L4T:
        return Finding("jetpack", Level.OK, f"{release}.")
    return Finding(
        "jetpack",
        Level.ERROR,
        f"{release} is not supported: this package needs the Python 3.10 of JetPack 6 or later.",
        "Flash JetPack 6 with NVIDIA's `sdkmanager`. It needs an Orin; Xavier stops at JetPack 5.",
    )


def _check_cores(offline: tuple[int, ...]) -> Finding:
    if not offline:
        return Finding("cpu_cores", Level.OK, "No CPU core is offline.")
    return Finding(
        "cpu_cores",
        Level.OK,
        f"CPU cores {', '.join(map(str, offline))} are offline, as the lower power modes leave "
        "some. ONNX Runtime 1.19 and later can abort then.",
        "`nvpmodel -q --verbose` shows the cores of this power mode",
    )


def _check_power_mode(speed: SpeedState) -> Finding:
    mode = speed.power_mode
    fastest = speed.fastest_mode
    level = Level.OK
    fix = ""
    if not mode:
        message = "Not checked: the power mode cannot be read, as in a container."
        fix = (
            "Add `-v /var/lib/nvpmodel:/var/lib/nvpmodel:ro "
            "-v /etc/nvpmodel.conf:/etc/nvpmodel.conf:ro` to docker run"
        )
    elif speed.power_capped is None:
        message = f"Power mode: {mode.name}. Its budget is unknown."
        fix = "`nvpmodel -q --verbose` shows its limits"
    elif speed.power_capped and fastest:
        level = Level.WARN
        message = f"Power mode {mode.name} holds the module below its speed in {fastest.name}."
        fix = f"If the supply and cooling allow: `sudo nvpmodel -m {fastest.id}`"
    else:
        message = f"Power mode {mode.name}, this module's fastest."
    return Finding("power_mode", level, message, fix)


def _check_clocks(speed: SpeedState) -> Finding:
    if speed.clocks_locked is None:
        message = "Not checked: the GPU's clock limits cannot be read."
        return Finding("clocks", Level.OK, message, "On the host: `sudo jetson_clocks --show`")
    if speed.clocks_locked:
        rates = ", ".join(f"{clock.name} {clock.max_mhz} MHz" for clock in speed.clocks)
        return Finding("clocks", Level.OK, f"Clocks are locked: {rates}.")
    unlocked = []
    for clock in speed.clocks:
        if clock.min_mhz < clock.max_mhz:
            unlocked.append(f"{clock.name} {clock.min_mhz} to {clock.max_mhz} MHz")
    ranges = ", ".join(unlocked)
    return Finding(
        "clocks",
        Level.WARN,
        f"Clocks are not locked ({ranges}). They fall between frames, so each frame starts slow.",
        "After every boot: `sudo jetson_clocks`",
    )
