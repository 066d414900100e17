"""What a resume note does and does not vouch for."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import cv2
import pytest
from support.processing import at_frame, fail, snapshot
from support.recordings import frames_in, make_bag, picture

FRAMES = 6


class Job:
    """One bag, processed into a folder."""

    def __init__(self, run, model, kind):
        self._run = run
        self._model = model
        self.source = make_bag(Path("bag").absolute(), FRAMES, jpeg=False)
        self.words = "bag", "--output=out", f"--format={kind}"
        self.output = Path(f"out/bag.{kind}".removesuffix(".bag"))
        self.data = self.output / "bag_0.mcap" if kind == "bag" else self.output
        self.note = Path(f"out/.{self.output.name}.trt-infer.json")

    def __call__(self, *words, status=0):
        return self._run(*self.words, *words, status=status)

    def stop_early(self):
        with at_frame(2, fail):
            self(status=1)
        assert frames_in(self.output) == 3

    def make_another_file(self):
        """A finished one, which is not this job's."""
        words = "bag", "--output", self.output, "--overwrite", "--roi=30x120+0+0"
        self._run(*words)

    def write_first_note(self, *, finished):
        """A note in the first released form, which has no fingerprint and no counts."""
        digest = hashlib.sha256(hashlib.sha256(self._model.read_bytes()).hexdigest().encode())
        asked = {
            "source": str(self.source.resolve()),
            "options": {"model": str(self._model), "device": "cpu"},
            "extras": [False, False, None],
            "hz": None,
            "contents": [(self.source / "bag_0.mcap").stat().st_size, digest.hexdigest()],
        }
        note = {"asked": asked}
        if finished:
            note["outcome"] = {"frames": FRAMES, "skipped": 0, "seconds": 0.1, "warnings": []}
        self.note.write_text(json.dumps(note))


@pytest.fixture(params=["bag", "mp4", "jsonl", "json"])
def job(request, run, model):
    return Job(run, model, request.param)


@pytest.fixture
def lines(run, model):
    return Job(run, model, "jsonl")


def test_a_stopped_run_starts_again_also_with_other_options(job):
    job.stop_early()
    job("--score-threshold=0.5")
    assert frames_in(job.output) == FRAMES
    assert "finished already" in job("--score-threshold=0.5")


@pytest.mark.parametrize("flag", ["--cache-max-mb=5", "--allow-build=false", "--force-model"])
def test_an_option_that_changes_no_result_leaves_an_output_finished(lines, flag):
    lines()
    assert "finished already" in lines(flag)
    lines("--overwrite", flag)
    assert "finished already" in lines()


def test_a_run_that_made_nothing_leaves_no_note(lines, tmp_path):
    lines("--classes=cat", status=1)
    assert not lines.note.exists()
    lines.make_another_file()
    before = snapshot(tmp_path)
    assert "already exists" in lines(status=1)
    assert snapshot(tmp_path) == before


def test_a_failed_overwrite_leaves_the_output_finished(lines, tmp_path):
    lines()
    before = snapshot(tmp_path)
    lines("--overwrite", "--classes=cat", status=1)
    with at_frame(2, fail):
        assert "replaced nothing" in lines("--overwrite", "--score-threshold=0.5", status=1)
    assert "other options" in lines("--score-threshold=0.5", status=1)
    assert "finished already" in lines()
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("was_killed", [False, True])
def test_an_unfinished_run_s_note_gives_away_no_other_file(job, tmp_path, was_killed):
    job.stop_early()
    if was_killed:
        job.write_first_note(finished=False)
    job.make_another_file()
    before = snapshot(tmp_path)
    assert "add --overwrite" in job(status=1)
    assert snapshot(tmp_path) == before
    job.data.write_text("precious")
    assert "add --overwrite" in job(status=1)
    assert job.data.read_text() == "precious"


def test_a_stopped_run_s_output_is_not_given_to_a_source_of_the_same_name(lines, run, tmp_path):
    lines.stop_early()
    make_bag(tmp_path / "other/bag", 1, jpeg=False)
    assert "was made from" in run("other/bag", *lines.words[1:], status=1)
    assert frames_in(lines.output) == 3


@pytest.mark.parametrize("was_closed", [True, False])
def test_a_note_without_a_fingerprint_resumes(job, was_closed):
    job.stop_early()
    job.write_first_note(finished=False)
    if not was_closed:
        os.truncate(job.data, job.data.stat().st_size // 2)
        if job.output.is_dir():
            (job.output / "metadata.yaml").unlink()
    job()
    assert frames_in(job.output) == FRAMES


@pytest.mark.parametrize("has_fingerprint", [True, False])
def test_an_emptied_or_cut_output_is_not_finished(job, has_fingerprint):
    job()
    if not has_fingerprint:
        job.write_first_note(finished=True)
    assert "finished already" in job()
    os.truncate(job.data, job.data.stat().st_size // 2)
    assert "has changed since it was written" in job(status=1)
    os.truncate(job.data, 0)
    job()
    assert frames_in(job.output) == FRAMES


def test_a_copy_of_the_outputs_is_finished_too(lines):
    lines()
    os.rename("out", "first")
    shutil.copytree("first", "out", copy_function=shutil.copyfile)
    assert "finished already" in lines()


def test_bags_within_the_source_s_folder_do_not_change_it(run):
    Path("photos").mkdir()
    cv2.imwrite("photos/1.png", picture(1))
    words = "photos", "--output=photos", "--format=bag"
    run(*words)
    assert "finished already" in run(*words)


@pytest.mark.parametrize(
    "text",
    [
        *("[]", "[1]", "null", "7", '"text"', "{}", "", "{", "\0\xff", '{"other": 1}'),
        *('{"asked": []}', '{"asked": "source"}', '{"asked": {}}', '{"outcome": true}'),
        '{"asked": {"source": "bag"}, "outcome": []}',
        '{"asked": {"source": "bag"}, "outcome": {"frames": "many"}}',
        pytest.param("[" * 100_000, id="deep"),
    ],
)
def test_a_note_of_another_shape_vouches_for_nothing(lines, text):
    lines.note.parent.mkdir()
    lines.note.write_text(text, "latin-1")
    lines.output.write_text("precious")
    assert "already exists" in lines(status=1) and lines.output.read_text() == "precious"
    lines.output.unlink()
    lines()
    assert "finished already" in lines()
