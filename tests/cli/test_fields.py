import json
import re
import subprocess
import sys

import pytest

import udop_jax
from udop_jax.cli.main import run
from udop_jax.documents import files, synthetic
from udop_jax.documents.ocr import tesseract
from udop_jax.folders import work_folder
from udop_jax.tasks.sources import source_named

SCRIPT = "<script>alert(1)</script>"


@pytest.fixture
def slips(tmp_path, monkeypatch):
    """Four tiny pages with their OCR and labels, a bad file and a stray one."""
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "slips").mkdir()
    rows = ["file;Total;Note;split"]
    for number, note in enumerate(["tea", SCRIPT, "=1+1", "cake"]):
        words, boxes = [note, f"{number + 1},50"], [[10, 10, 90, 30], [110, 60, 160, 80]]
        page = udop_jax.Page.from_words(words, boxes, image=synthetic.slip(number).pages[0].image)
        files.write_page(page, folder / f"{number}.png")
        rows.append(f"{number};{number + 1}.5;{note};{'train' if number == 1 else 'dev'}")
    (folder / "labels.csv").write_text("\n".join([*rows, "gone.pdf;1;;"]))
    (folder / "broken.pdf").write_text("%PDF-1.4")
    (folder / "settings.json").write_text("{}")
    return folder


def test_from_a_folder_and_a_spreadsheet_to_fields_here_and_in_pytorch(quick, slips, capsys):
    assert run(["prepare", "slips", "--name=slips", "--labels=slips/labels.csv"]) == 0
    out, err = capsys.readouterr()
    assert "Prepared 1 train, 3 validation" in out and "total (amount): 100% of its 4" in out
    assert "1 FILES WERE SKIPPED" in out and "HAVE NO FILE: gone.pdf" in out
    assert "Skipping slips/broken.pdf: the PDF is cut short" in err

    macros = {"MIXTURE_OR_TASK_NAME": "slips_fields", "BATCH_SIZE": 1, "DROPOUT_RATE": 0}
    macros |= {"TASK_FEATURE_LENGTHS": {"inputs": 64, "targets": 40}, "LEARNING_RATE": 0.01}
    assert run(quick("run", 80, WARMUP_STEPS=5, **macros)) == 0
    capsys.readouterr()
    assert run(["predict", "run", "slips", "--fields", "--dtype=float32", "--html=a.html"]) == 1
    out, err = capsys.readouterr()
    found = {row["file"]: row["fields"] for row in map(json.loads, out.splitlines())}
    assert len(found) == 4 and err == "udop predict: slips/broken.pdf: the PDF is cut short\n"
    total = found["slips/1.png"]["total"]
    assert total.pop("confidence") > 0.5 and found["slips/1.png"]["note"]["text"] == SCRIPT
    assert total == {"text": "2,50", "value": 2.5, "page": 1, "box": [110, 60, 160, 80]}
    assert found["slips/3.png"] == {"total": None, "note": None}  # It can say only what it learnt.

    job = ["--gin.MIXTURE_OR_TASK_NAME=slips_fields", "--gin.CHECKPOINT_PATH=run", "--html=b.html"]
    assert run(["eval", *job, "--gin.EVAL_SPLIT=train", "--gin.EVAL_OUTPUT_DIR=out"]) == 0
    assert json.loads(capsys.readouterr().out)["documents"] == 1
    for report in ("a.html", "b.html"):
        text = (slips.parent / report).read_text()
        assert "&lt;script&gt;" in text and "<script" not in text

    assert run(["convert", "run", "hf"]) == 0
    card = re.findall(r"```python\n(.*?)```", (slips.parent / "hf/README.md").read_text(), re.S)[1]
    without_jax = "import sys; sys.modules['jax'] = sys.modules['tensorflow'] = None\n"
    program = without_jax + card.replace("invoice.pdf", "../slips/1.png")
    printed = subprocess.check_output([sys.executable, "-c", program], cwd="hf", text=True)
    assert "text='2,50', value=2.5, page=1, box=(110.0, 60.0, 160.0, 80.0)" in printed
    assert SCRIPT in printed


def test_ocr_is_never_repeated(tmp_path, monkeypatch):
    calls, heading = [], tesseract.HEADING + "\n1\t1\t0\t0\t0\t0\t0\t0\t9\t9\t-1\t\n"
    monkeypatch.setattr(tesseract, "_run", lambda _, language: calls.append(language) or heading)
    synthetic.slip(0).pages[0].image.save(tmp_path / "a.png")
    for language in ("eng", "eng", "deu"):
        udop_jax.read(tmp_path / "a.png", language=language, ocr_cache=tmp_path / "cache")
    assert calls == ["eng", "deu"]


def test_a_folder_of_nothing_but_bad_files_leaves_the_old_dataset(slips, capsys):
    assert run(["prepare", "slips", "--name=kept"]) == 0
    before = source_named("kept").fingerprint
    for image in slips.glob("*.png"):
        image.write_text(image.name)
    assert run(["prepare", "slips", "--name=kept"]) == 1
    assert "could be read" in capsys.readouterr().err.splitlines()[-1]
    assert source_named("kept").fingerprint == before


def test_beam_prepares_what_the_local_cores_do(slips, capsys):
    given = ["prepare", "slips", "--labels=slips/labels.csv"]
    assert run([*given, "--name=here"]) == 0
    here = capsys.readouterr()
    assert run([*given, "--name=beam", "--beam_pipeline_options=runner=DirectRunner"]) == 0
    beam = capsys.readouterr()
    assert beam.out.splitlines()[1:] == here.out.replace("here", "beam").splitlines()[1:]
    assert "broken.pdf: the PDF is cut short" in beam.err
    assert source_named("beam").description == source_named("here").description
    ours, theirs = (list(source_named(own).documents("validation")) for own in ("here", "beam"))
    assert len(ours) == 3 and [own.labels for own in ours] == [own.labels for own in theirs]


def test_the_work_of_a_killed_run_is_cleared_away_but_not_that_of_a_live_one(tmp_path):
    program = "import os, pathlib, sys\nfrom udop_jax.folders import work_folder\n"
    program += "with work_folder(pathlib.Path(sys.argv[1])): os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", program, tmp_path / "data"])
    (abandoned,) = tmp_path.iterdir()
    with work_folder(tmp_path / "data") as live, work_folder(tmp_path / "data"):
        assert live.exists() and not abandoned.exists()
