import json
import re
import subprocess
import sys

import pytest

import udop_jax
from tests import support
from tests.support import QUICK, ROOT, rows, udop
from udop_jax.cli.main import run
from udop_jax.documents import files, synthetic


def test_help_imports_nothing_heavy():
    program = (
        "import sys, udop_jax.cli.main; print({'jax', 'numpy', 'tensorflow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_a_misspelt_flag_offers_the_nearest(capsys):
    with pytest.raises(SystemExit, match="2"):
        run(["train", "--gin_fiel=x"])
    assert "did you mean '--gin_file'" in capsys.readouterr().err


def test_one_bad_file_does_not_lose_the_others(model_folder, tmp_path):
    page = synthetic.page(0).pages[0]
    files.write_page(page, tmp_path / "good.png")
    (tmp_path / "bad.png").write_text("text")
    result = udop("predict", model_folder, "bad.png", "good.png", "--tags", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (1, "udop predict: bad.png: not an image file\n")
    answer = json.loads(result.stdout)
    assert answer["file"] == "good.png"
    assert tuple(word["text"] for word in answer["words"]) == page.words
    assert set(answer["words"][0]) == {"text", "label", "page", "box", "confidence"}


def test_the_whole_way_from_forms_to_pytorch(forms, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = "--gin.MIXTURE_OR_TASK_NAME=forms_tagging"
    assert run(["prepare", str(forms), "--name", "forms"]) == 0
    assert run(["train", *QUICK, task, "--gin.MODEL_DIR=run", "--gin.TRAIN_STEPS=2"]) == 0
    capsys.readouterr()

    assert run(["eval", task, "--gin.CHECKPOINT_PATH=run", "--gin.EVAL_OUTPUT_DIR=out"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["step"], scores["split"]) == (2, "test")
    assert rows("out/inference_eval/forms_tagging-metrics.jsonl") == [scores]
    assert run(["infer", task, "--gin.CHECKPOINT_PATH=run", "--gin.INFER_OUTPUT_DIR=out"]) == 0
    inferred = {row["document"]: row for row in rows("out/forms_tagging-predict.jsonl")}
    assert sorted(inferred) == ["4", "5"]

    assert run(["convert", "run", "hf"]) == 0
    page = [
        str(forms / "testing_data/images/4.png"),
        f"--ocr={forms}/testing_data/annotations/4.json",
    ]
    assert run(["predict", "hf", *page, "--tags"]) == 0
    words = json.loads(capsys.readouterr().out)["words"]
    assert [word["label"] for word in words] == inferred["4"]["prediction"]
    assert run(["predict", "hf", *page, "--prompt", "Total?", "--beams", "2"]) == 0
    assert set(json.loads(capsys.readouterr().out)) == {"file", "text"}


def test_the_manuals_own_task_trains_and_is_scored(tmp_path, capsys, monkeypatch):
    manual = (ROOT / "docs/tasks.md").read_text()
    (module,) = re.findall(r"```python\n(# my_tasks\.py\n.*?)```", manual, re.S)
    (tmp_path / "my_tasks.py").write_text(module)
    monkeypatch.chdir(tmp_path)
    own = ["--gin.MIXTURE_OR_TASK_MODULE=my_tasks", "--gin.MIXTURE_OR_TASK_NAME=my_mixture"]
    assert run(["train", *QUICK, *own, "--gin.MODEL_DIR=run", "--gin.TRAIN_STEPS=2"]) == 0
    assert run(["eval", *own, "--gin.CHECKPOINT_PATH=run", "--gin.EVAL_OUTPUT_DIR=out"]) == 0
    scores = {row["task"]: row for row in map(json.loads, capsys.readouterr().out.splitlines())}
    assert set(scores) == {"top_word", "synthetic_layout_modeling"}
    assert 0 <= scores["top_word"]["accuracy"] <= 1


@pytest.mark.parametrize("name", ["funsd", pytest.param("cord", marks=pytest.mark.slow)])
def test_a_shipped_recipe_takes_steps_from_t5_on_real_data(name, t5, real_data, tmp_path):
    assert run(["prepare", str(real_data / name), "--name", name]) == 0
    settings = [f"--gin.MODEL_DIR={tmp_path}", "--gin.TRAIN_STEPS=2", "--gin.EVAL_PERIOD=0"]
    assert run(["train", f"--gin_file=experiments/{name}_small.gin", *settings]) == 0
    assert [step for step, _ in support.losses(tmp_path)] == [1, 2]
    assert (
        udop_jax.load(tmp_path).manifest.task("tagging").prompt
        == f"Word Tagging on {name.upper()}."
    )


@pytest.mark.slow
def test_the_demo_learns_and_its_suggested_command_works(tmp_path):
    result = udop("demo", cwd=tmp_path, timeout=1200)
    assert float(re.search(r"pages: ([\d.]+)", result.stdout)[1]) >= 0.9, result.stderr
    assert (tmp_path / "udop-demo/pytorch/model.safetensors").exists()
    assert (tmp_path / "udop-demo/report.html").read_text().count("<img") > 10
    suggestion = re.search(r"Try it: udop (.*)", result.stdout)[1]
    assert json.loads(udop(*suggestion.split(), cwd=tmp_path).stdout)["words"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), [("funsd", 0.68), ("cord", 0.92)])
def test_a_shipped_recipe_reaches_its_score_and_pytorch_agrees(
    name, least, t5, real_data, tmp_path
):
    assert run(["prepare", str(real_data / name), "--name", name]) == 0
    recipe = f"--gin_file=experiments/{name}_small.gin"
    assert run(["train", recipe, f"--gin.MODEL_DIR={tmp_path}/run"]) == 0
    scores = rows(tmp_path / f"run/inference_eval/{name}_tagging_annotation_order-metrics.jsonl")
    assert scores[-1]["f1"] >= least

    assert run(["convert", f"{tmp_path}/run", f"{tmp_path}/hf"]) == 0
    document = support.read_all(real_data / name, name, most=1)[0].in_annotation_order()
    ours = udop_jax.load(tmp_path / "run", dtype="float32", input_length=2048)
    prompt, target = ours.manifest.task("tagging").prompt, "Date<other_5> 1<other_1>"
    gap, text, expected = support.compare_with_pytorch(
        ours, tmp_path / "hf", document, prompt, target, 64
    )
    assert gap < 1e-3
    assert text == expected
