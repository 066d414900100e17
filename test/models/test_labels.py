import json
import tracemalloc

import pytest

from trt_infer_ros.errors import ModelError
from trt_infer_ros.models.labels import class_names, read_labels
from trt_infer_ros.models.signature import Signature

NAMES = ["no", "traffic light", "猫", "007"]
BY_INDEX = dict(enumerate(NAMES))
FORMS = {
    "lines.txt": "no\ntraffic light\n猫\n007",
    "padded.names": "# the classes\n no\t\ntraffic light\u00a0\n猫\n007\n\n\n",
    "quoted.csv": '"no"\n"traffic light"\n"猫"\n"007"\n',
    "indexed.txt": "0  no\n1  traffic light\n\n3  007\n2  猫\n",
    "colons.txt": "0: 'no'\n1:traffic light\n2: 猫\n3: 007\n",
    "table.csv": 'id,name\n0,no\n1,"traffic light"\n2,猫,\n3,007\n,\n',
    "turned.csv": "name;id\n007;3\nno;0\ntraffic\u00a0light;1\n猫;2\n",
    "tabs.tsv": "0\tno\n1\ttraffic light\n2\t猫\n3\t007\n",
    "last.txt": "猫 2\nno 0\n007 3\ntraffic light  1\n",
    "last_headed.txt": "label id\n猫 - 2\nno - 0\n007 - 3\ntraffic light - 1\n",
    "dash.txt": "0 - no\n1 - traffic light\n3 \u2013 007\n2 -> 猫\n",
    "all_quoted.csv": '"猫","2"\n"no" ,"0"\n"traffic light","1"\n"007","3"\n',
    "empty_after.csv": "no,\ntraffic light,\n猫,\n007\n,\n",
    "empty_around.csv": ";no;;\n;traffic light;;\n;猫;;\n;007;;\n;;;\n",
    "categories.csv": "category_id,category_name\n0,no\n1,traffic light\n2,猫\n3,007\n",
    "wide.csv": 'color,Name,ID\n"1,2",007,3\nred,no,0\n,traffic light,1\nred,猫,2\n',
    "titled.csv": "sep=;\nOur classes;\n\nid;species\n0;no\n1;traffic light\n2;猫\n3;007\n",
    "pandas.csv": ",name\n0,no\n1,traffic light\n2,猫\n3,007\n",
    "series.tsv": "\t0\n0\tno\n1\ttraffic light\n2\t猫\n3\t007\n",
    "pandas_ids.csv": ",id,name\n0,3.0,007\n1,0.0,no\n2,1.0,traffic light\n3,2.0,猫\n",
    "no_ids.csv": "name,count\nno,5\ntraffic light,70\n猫,5\n007,9\n",
    "lines.pbtxt": "".join(f"item {{ id: {i} name: '{NAMES[i]}' }}\n" for i in (3, 0, 1, 2)),
    "map.txt": "# a label map\n"
    + "".join(
        f'item {{\n  name: "/m/{i}"\n  id: {i}\n  display_name: "{name}"\n'
        '  keypoints { id: 9 label: "}" }\n}\n'
        for i, name in enumerate(["no", "traffic light", r"\347\214\253", "007"])
    ),
    "list.yaml": "path: ../data\nnc: 4\nnames: [no, traffic light, 猫, 007]\n",
    "map.YML": "names:\n  1: traffic light\n  0: no  # first\n  2: 猫\n  3: 007\n",
    "yaml.txt": "nc: 4\nnames:\n- no\n- traffic light\n- 猫\n- 007\n",
    "dashes.txt": "- no\n- traffic light\n- 猫\n- 007\n",
    "python.txt": repr(BY_INDEX),
    "list.json": json.dumps(NAMES),
    "map.json": json.dumps(BY_INDEX, indent=2, ensure_ascii=False),
    "inverse.json": json.dumps({name: NAMES.index(name) for name in sorted(NAMES)}),
    "config.json": json.dumps({"architectures": ["Detr"], "id2label": BY_INDEX}),
    "coco.json": json.dumps({"categories": [{"id": i, "name": NAMES[i]} for i in (3, 0, 1, 2)]}),
}


@pytest.fixture
def names(tmp_path):
    def names(content, count, name="labels.txt", own=None):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(class_names(Signature((), (), {"names": own}), tmp_path / name, count))

    return names


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_names_from_any_editor(names, name):
    for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le"):
        for ending in ("\n", "\r\n", "\r", "\r\r\n"):
            content = "\ufeff" + FORMS[name].replace("\n", ending)
            assert names(content.encode(encoding), 4, name) == NAMES
    assert names(FORMS[name], 4, name) == NAMES
    for count in (3, 80):
        with pytest.raises(ModelError, match=f"4 names, and the model {count} classes"):
            names(FORMS[name], count, name)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("\na\n\nb\n", ["0", "a", "2", "b"]),
        ("crane\ncrane\nn/a\nn/a\nb", ["crane", "crane", "n/a", "n/a", "b"]),
        ("1.0,a\n0.0,b", ["b", "a"]),
        ("1 a\n3 b", ["0", "a", "2", "b"]),
        ('{"0": "a", "1": null, "3": "b"}', ["a", "1", "2", "b"]),
        ("a\u2028b\nc", ["a\u2028b", "c"]),
        ("30 km/h\n50 km/h", ["30 km/h", "50 km/h"]),
        ("1\n0\n#\n-", ["1", "0", "#", "-"]),
        ("tench, Tinca tinca\n1 euro\nhen", ["tench, Tinca tinca", "1 euro", "hen"]),
        ('a\n"tv, monitor"\n"12"" pipe"', ["a", "tv, monitor", '12" pipe']),
        ("a,\n,\nb,", ["a", "1", "b"]),
        ('a\n,\n;\n"\n|', ["a", ",", ";", '"', "|"]),
        ("0 -\n1 |\n2 a", ["-", "|", "a"]),
        ("0-9\n10\u201319", ["0-9", "10\u201319"]),
        ("a 1\nb 2", ["0", "a", "b"]),
        ("class 0\nclass 1", ["class 0", "class 1"]),
        ("gate 1\ngate 2\ndock 1\ndock 2", ["gate 1", "gate 2", "dock 1", "dock 2"]),
        ("Formula 1\nBoeing 737", ["Formula 1", "Boeing 737"]),
        ("Boeing 747\nBoeing 737\nAirbus 320", ["Boeing 747", "Boeing 737", "Airbus 320"]),
        ("Box 1\nPallet 2\nCrate 3", ["Box 1", "Pallet 2", "Crate 3"]),
        ("b 7\na 2", ["0", "1", "a", "3", "4", "5", "6", "b"]),
        (",target,name\n1,1.0,b\n0,0.0,a", ["a", "b"]),
        (",count,name\n0,70,a\n1,9,b", ["a", "b"]),
        ("50 km/h,1\n30 km/h,0", ["30 km/h", "50 km/h"]),
        ("name,id\n7,1\n5,0", ["5", "7"]),
        ("name,0\nid,1", ["name", "id"]),
        ("id,name\nb,1\na,0", ["a", "b"]),
        ("id,name\n0,tv, monitor\n1,a", ["tv, monitor", "a"]),
        ("0,a;b\n1,c;d", ["a;b", "c;d"]),
        ("'0','a'\n'1','b'", ["a", "b"]),
        ("tench, Tinca tinca\nhen, Gallus", ["tench, Tinca tinca", "hen, Gallus"]),
        ("item { id: 1 name: 'a' } item { id: 2 name: 'b' }", ["a", "b"]),
        ("cafe\u0301\nשמש", ["café", "שמש"]),
    ],
)
def test_no_id_shifts(names, content, expected):
    assert names(content, len(expected)) == expected


def test_gaps_are_skipped_aloud_only_where_the_names_alone_fill_the_model(names, caplog):
    assert names("a\n\nb\n\nc\n", 3) == ["a", "b", "c"]
    assert "blank lines are skipped" in caplog.text
    coco = json.dumps({"categories": [{"id": 3, "name": "b"}, {"id": 1, "name": "a"}]})
    assert names(coco, 4) == ["0", "a", "2", "b"]
    assert names(coco, 2) == ["a", "b"]
    assert "gaps in the category ids are skipped" in caplog.text
    with pytest.raises(ModelError, match="2 names with indices up to 2, and the model 2 classes"):
        names("1 a\n2 b", 2)


@pytest.mark.parametrize(("content", "side"), [("bg\na\nb\nc", "later"), ("b\nc\nd\ne", "earlier")])
def test_names_one_place_off_the_model_s_own_are_refused(names, content, side):
    own = "{0: 'a', 1: 'b', 2: 'c', 3: 'd'}"
    with pytest.raises(ModelError, match=f"one place {side}"):
        names(content, 4, own=own)
    numbered = "\n".join(f"{index} {name}" for index, name in enumerate(content.split()))
    assert names(numbered, 4, own=own) == content.split()


@pytest.mark.parametrize(
    ("own", "expected"),
    [("{1: 'b', 0: 'a', 3: 'd'}", "ab2d"), (list("abcd"), "abcd"), ("{", "0123"), (None, "0123")],
)
def test_the_model_s_own_names(own, expected):
    assert class_names(Signature((), (), {"names": own}), None, 4) == tuple(expected)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", " \n", "holds no class names"),
        ("a.txt", "a\ncafé".encode("cp1252"), "not UTF-8 text at line 2"),
        ("a.txt", b"cat\ndog\0\0", "Save it as UTF-8"),
        ("a.txt", "a\n\x1b[2J", "no control characters"),
        ("a.txt", "0 a\n1 b\nc", "none on line 3"),
        ("a.csv", "0,a,red\n1,b,blue", "more than two columns"),
        ("a.csv", "a,red,0\nb,blue,1", "more than two columns"),
        ("a.csv", "a,red\nb,blue", "no index, as on line 1.*\n.*heads the columns"),
        ("a.csv", "a,0\nb,1\nc", "none on line 3"),
        ("a.csv", "id,name\n0,a\n1,b\nTotal,2", "none on line 4"),
        ("a.csv", "id,name,color\n0,a,red\n1,tv, monitor,red", "more cells on line 3"),
        ("a.csv", "id,train_id,name\n0,1,a\n1,0,b", "'id' and 'train_id', and either"),
        ("a.csv", "name,value\na,1\nb,0", "'value' that may hold the indices"),
        ("a.csv", "name\na\nb", "Remove the first line, 'name', if it is a heading"),
        ("a.txt", "a 0\nb 1\nc", "may be indices or parts of the names; see line 3"),
        ("a.txt", "a 0\na 1\nb 2\nb 3", "may be indices or parts of the names"),
        ("a.txt", "name id\na 1\nb 2", "indices up to 2"),
        ("a.txt", "dog 18\nperson 1", "indices up to 18.*\n.*save them as a YAML list"),
        ("a.txt", "toothbrush 90\ndog 18", "indices up to 90"),
        ("a.csv", ",target,name\n0,4,a\n1,0,b", "'target' that may hold the indices"),
        ("a.csv", "Unnamed: 0,name,code\n0,a,1.0\n1,b,0.0", "'code' that may hold the indices"),
        ("a.csv", ",code,name\n1,0,a\n0,1,b", "'code' that may hold the indices"),
        (
            "a.pbtxt",
            "item { id: 1 name: 'a' }\nitem { id: 2 }",
            "lacks its id or its name at line 2",
        ),
        ("a.pbtxt", "item { id: 1 name: 'a' id: 2 name: 'b' }", "a second id"),
        ("a.pbtxt", "item { id: 1 name: 'a'", "cut short"),
        ("a.csv", "id,name,note\n0,,x\n1,,y", "no column of names"),
        ("a.csv", "id,color\n0,red\n1,blue", "no column of names"),
        ("a.csv", "id,name", "only a heading"),
        ("a.csv", ",0\n,1", "only numbers"),
        ("a.csv", "0,\n1,", "holds no class names"),
        ("a.csv", "0E+00,a\n1E+00,b", "Use whole numbers"),
        ("a.txt", "0 a\n0 b", "index 0 to both 'a' and 'b'"),
        ("a.yaml", "names: {0: a, 0: b}", "'0' twice"),
        ("a.yaml", "names: {0: a, -1: b}", "'-1' for an index"),
        ("a.yaml", "nc: 3\nnames: [a, b]", "2 names, and says nc: 3"),
        ("a.yaml", "names: coco.names", "holds no class names"),
        ("a.yaml", "names:\n- a: b", "where a name belongs"),
        ("a.yaml", "names: [a, b\nnc: 2", "Correct line 2"),
        ("a.yaml", "names: &a [*a]", r"alias \*a"),
        ("a.json", '["a",\n"b" "c"]', "Correct line 2"),
        ("a.json", '["\\ud800"]', "for a name"),
    ],
)
def test_a_faulty_file_is_explained(names, name, content, message):
    with pytest.raises(ModelError, match=message):
        names(content, 2, name)


def test_a_file_that_cannot_be_read_is_explained(tmp_path):
    with pytest.raises(ModelError, match="absent does not exist"):
        read_labels(tmp_path / "absent")
    with pytest.raises(ModelError, match="Is a directory"):
        read_labels(tmp_path)


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
OVERSIZED = {
    "bytes.txt": ("a" * (5 << 20), "larger than 4 MB"),
    "lines.txt": ("a\n" * 1_000_000, "at most 100000 class names"),
    "index.txt": ("0 a\n99999999999 b", "from 0 to 99999"),
    "name.txt": ("a" * 501, "at most 500 characters"),
    "aliases.yaml": (ALIASES + "names: *a60", "aliases that repeat"),
    "deep.yaml": ("[" * 1_000_000, "nested too deeply|nesting depth"),
    "deep.json": ("[" * 1_000_000, "nested too deeply"),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_limits_hold_before_much_is_allocated(tmp_path, name):
    content, message = OVERSIZED[name]
    (tmp_path / name).write_text(content)
    tracemalloc.start()
    try:
        with pytest.raises(ModelError, match=message):
            read_labels(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


COCO_80 = {0: "person", 11: "stop sign", 79: "toothbrush"}
COCO_90 = {0: "person", 12: "stop sign", 89: "toothbrush"}
SAMPLES = {  # the count that a refusal states, and some names for the one model that fits
    "coco80_no_final_newline.txt": (80, {80: COCO_80}),
    "coco80_yolox_ros.txt": (80, {80: COCO_80}),
    "coco90_coral.txt": (90, {90: COCO_90}),
    "coco91_paper.txt": (91, {}),
    "coco_indexed_sparse.txt": (80, {90: COCO_90 | {11: "11"}}),
    "imagenet1001.txt": (1001, {1001: {0: "background", 1: "tench, Tinca tinca"}}),
    "one_class.txt": (1, {1: {0: "face"}}),
}


@pytest.mark.parametrize("count", [1, 80, 90, 91, 1000, 1001])
@pytest.mark.parametrize("file", SAMPLES)
def test_published_files_give_the_right_names_or_a_refusal(samples, names, file, count):
    held, fitting = SAMPLES[file]
    plain = (samples / "labels" / file).read_text()
    for content in (plain, "\ufeff" + plain.replace("\n", "\r\n") + "\r\n\r\n"):
        if count in fitting:
            assert fitting[count].items() <= dict(enumerate(names(content, count))).items()
        else:
            with pytest.raises(ModelError, match=rf"\b{held} names\b.* {count} classes"):
                names(content, count)


def test_following_the_advice_gives_the_right_names(samples, names):
    coco = (samples / "labels/coco91_paper.txt").read_text().splitlines()
    with pytest.raises(ModelError, match="Add a first line 'background', and remove the last"):
        names("\n".join(coco), 91)
    assert names("\n".join(["background", *coco[:-1]]), 91)[17] == "cat"
    with pytest.raises(ModelError, match="Remove the first, 'background'"):
        names((samples / "labels/imagenet1001.txt").read_bytes(), 1000)
