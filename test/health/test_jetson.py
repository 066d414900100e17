import json

import pytest
from health import trees

from trt_infer_ros.building.dla.modules import read_module
from trt_infer_ros.telemetry.checks import check_machine, runtime_findings
from trt_infer_ros.telemetry.checks.jetson import check_jetson
from trt_infer_ros.telemetry.findings import Level
from trt_infer_ros.telemetry.machine.jetson import read_jetson
from trt_infer_ros.telemetry.machine.power import PowerMeter
from trt_infer_ros.telemetry.machine.snapshot import read_machine


@pytest.fixture(autouse=True)
def good_dds(monkeypatch, tmp_path):
    trees.use_dds(monkeypatch, tmp_path, trees.fast_dds_profile())


def problems(root):
    found = {f.key: f for f in check_machine(read_machine(root)) if f.level > Level.OK}
    assert all(finding.fix for finding in found.values())
    return found


@pytest.mark.parametrize(
    ("compatible", "name", "cores", "xavier"),
    [
        (trees.AGX_ORIN, "AGX Orin 64 GB", 2, False),
        (trees.ORIN_NX_8, "Orin NX 8 GB", 1, False),
        (trees.ORIN_NANO, "Orin Nano 8 GB", 0, False),
        (trees.THOR, "Thor", 0, False),
        ("nvidia,p3509-0000+p3668-0001\0nvidia,tegra194\0", "Xavier NX", 2, True),
        ("nvidia,p3737-0000+p3701-0000-as-p3767-0001\0nvidia,p3701\0", "Orin NX 8 GB", 1, False),
        ("acme,carrier\0nvidia,tegra234\0", "Orin", None, False),
    ],
)
@pytest.mark.parametrize("tree", ["proc/device-tree", "sys/firmware/devicetree/base"])
def test_modules(tmp_path, tree, compatible, name, cores, xavier):
    module = read_module(trees.write(tmp_path, {f"{tree}/compatible": compatible}))
    assert (module.name, module.dla_cores, module.is_xavier) == (name, cores, xavier)


def test_another_arm_board_is_no_jetson(tmp_path):
    trees.write(tmp_path, {"proc/device-tree/compatible": "raspberrypi,5-model-b\0"})
    assert read_machine(tmp_path).jetson is None
    assert problems(tmp_path) == {}
    assert runtime_findings(tmp_path) == []


@pytest.mark.parametrize(("layout", "jetpack"), [(trees.jetpack6, "6.2"), (trees.jetpack7, "7")])
def test_maxn_with_locked_clocks_is_healthy(tmp_path, layout, jetpack):
    report = json.loads(json.dumps(read_machine(layout(tmp_path)).as_dict(), allow_nan=False))
    assert (report["power_mode"], report["clocks_locked"]) == ("MAXN", True)
    assert (report["jetson"]["jetpack"], report["cpu_count"]) == (jetpack, 4)
    assert problems(tmp_path) == {}
    assert runtime_findings(tmp_path) == []


@pytest.mark.parametrize(("layout", "mode"), [(trees.jetpack6, "15W"), (trees.jetpack7, "120W")])
def test_low_power_and_free_clocks(tmp_path, layout, mode):
    found = problems(layout(tmp_path, mode=1, locked=False))
    assert set(found) == {"power_mode", "clocks"}
    assert mode in found["power_mode"].message
    assert "sudo nvpmodel -m 0" in found["power_mode"].fix
    assert "GPU 306 to 1300 MHz" in found["clocks"].message
    assert "sudo jetson_clocks" in found["clocks"].fix
    assert runtime_findings(tmp_path) == list(found.values())


def test_the_fastest_mode_is_found_by_name(tmp_path):
    trees.jetpack6(tmp_path, module=trees.ORIN_NANO, modes=("15W", "25W", "MAXN_SUPER"))
    assert "nvpmodel -m 2" in problems(tmp_path)["power_mode"].fix
    trees.jetpack6(tmp_path, module=trees.ORIN_NANO, modes=("15W", "7W"))
    assert problems(tmp_path) == {}


@pytest.mark.parametrize("layout", [trees.jetpack6, trees.jetpack7])
def test_throttling(tmp_path, layout):
    hot = {"thermal/cooling_device0/cur_state": 3, "hwmon/hwmon0/oc3_event_cnt": 17}
    trees.write(layout(tmp_path) / "sys/class", hot)
    found = problems(tmp_path)
    assert set(found) == {"throttling", "overcurrent"}
    assert "17 times" in found["overcurrent"].message
    assert runtime_findings(tmp_path) == [found["throttling"]]


def test_unreadable_zones_are_left_out(tmp_path):
    trees.jetpack6(tmp_path)
    with trees.power_down(tmp_path / "sys/class/thermal/thermal_zone0/temp"):
        assert read_machine(tmp_path).jetson.celsius == {"gpu-thermal": 58.25}


@pytest.mark.parametrize("content", [b"", b"\xff\xfe junk", b"0", b"-1"])
def test_any_one_file_may_hold_nonsense(tmp_path, content):
    for path in [path for path in trees.jetpack6(tmp_path / "root").rglob("*") if path.is_file()]:
        original = path.read_bytes()
        path.write_bytes(content)
        assert all(finding.level == Level.WARN for finding in runtime_findings(tmp_path / "root"))
        path.write_bytes(original)
    for path in [path for path in (tmp_path / "root").rglob("*") if path.is_file()]:
        if path.name != "compatible":
            path.write_bytes(content)
    assert read_machine(tmp_path / "root").module == "AGX Orin 64 GB"


def test_a_container_says_what_it_cannot_see(tmp_path):
    trees.write(tmp_path, {"etc/nv_tegra_release": "# R36 (release), REVISION: 3.0, GCID: 1"})
    found = {finding.key: finding for finding in check_machine(read_machine(tmp_path))}
    assert "JetPack 6.0" in found["jetpack"].message
    assert found["power_mode"].message.startswith("Not checked")
    assert found["clocks"].message.startswith("Not checked")
    assert "throttling" not in found


def test_jetpack_5_is_an_error(tmp_path):
    trees.write(
        trees.jetpack6(tmp_path), {"etc/nv_tegra_release": "# R35 (release), REVISION: 4.1"}
    )
    assert problems(tmp_path)["jetpack"].level == Level.ERROR


def test_agx_orin_adds_its_rails_once(tmp_path):
    meter = PowerMeter(trees.jetpack6(tmp_path))
    assert meter.watts() == pytest.approx(8 + 2 + 5)
    trees.write(tmp_path, {"sys/class/hwmon/hwmon1/curr1_input": 800})
    assert meter.watts() == pytest.approx(16 + 2 + 5)
    (tmp_path / "sys/class/hwmon/hwmon1/curr1_input").unlink()
    assert meter.watts() is None


def test_an_input_rail_is_the_whole_draw(tmp_path):
    assert PowerMeter(tmp_path).watts() is None
    trees.monitor(tmp_path, 0, {1: ("VDD_IN", 5000, 1400), 2: ("VDD_CPU_GPU_CV", 5000, 500)})
    assert PowerMeter(tmp_path).watts() == pytest.approx(7)
    assert PowerMeter(trees.jetpack7(tmp_path / "thor")).watts() == pytest.approx(42)


def test_offline_cores_are_reported(tmp_path):
    jetson = read_jetson(trees.jetpack6(tmp_path))
    (finding,) = (each for each in check_jetson(jetson) if each.key == "cpu_cores")
    assert jetson.offline_cores == (4, 5) and "CPU cores 4, 5 are offline" in finding.message
