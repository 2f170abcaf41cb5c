import json
import re
import subprocess
import sys

import pytest
import transformers
from PIL import Image
from sentencepiece.sentencepiece_model_pb2 import ModelProto

import udop_jax
from tests import support
from tests.cli.test_fields import SCRIPT, slips  # noqa: F401
from udop_jax.cli.main import run
from udop_jax.inference.engine import Engine

SMALL = ["--gin_file=experiments/layoutlmv3_tiny.gin", "--gin.LayoutLMv3Config.layers=1"]
SMALL += ["--gin.LayoutLMv3Config.width=32", "--gin.LayoutLMv3Config.coordinate_size=6"]
SMALL += ["--gin.TASK_FEATURE_LENGTHS={'inputs': 64}", "--gin.BATCH_SIZE=1"]


def train(name, task, steps, *more, files=SMALL):
    macros = {"MODEL_DIR": name, "MIXTURE_OR_TASK_NAME": task, "TRAIN_STEPS": steps}
    return run(["train", *files, *(f"--gin.{key}={own}" for key, own in macros.items()), *more])


@pytest.mark.usefixtures("slips")
def test_from_pages_through_pretraining_to_fields_compared_and_served(
    tmp_path, capsys, monkeypatch
):
    assert run(["prepare", "slips", "--name=lm", "--labels=slips/labels.csv"]) == 0
    tokenizer = ["--gin_file=experiments/image_tokenizer.gin", "--gin.ImageTokenizerConfig.width=4"]
    assert train("codes", "lm_images", 2, "--gin.BATCH_SIZE=1", files=tokenizer) == 0
    assert support.rows("codes/inference_eval/lm_images-metrics.jsonl")[0]["codes_used"] > 1

    assert train("pre", "lm_layoutlmv3_pretrain", 2) == 1
    assert "needs --gin.IMAGE_TOKENIZER" in capsys.readouterr().err
    assert train("pre", "lm_layoutlmv3_pretrain", 2, "--gin.IMAGE_TOKENIZER=codes") == 0
    with monkeypatch.context() as patch:
        patch.delattr(Engine, "predict")  # No page is tokenized twice.
        assert train("pre", "lm_layoutlmv3_pretrain", 3, "--gin.IMAGE_TOKENIZER=codes") == 0
    *_, row = support.rows("pre/train/metrics.jsonl")
    terms = [row[f"{name}_loss"] for name in ("text", "image", "alignment")]
    assert row["loss"] == pytest.approx(sum(terms)) and row["image_tokens"] > 50

    job = ["--gin.MIXTURE_OR_TASK_NAME=lm_layoutlmv3_pretrain", "--gin.CHECKPOINT_PATH=pre"]
    assert run(["eval", *job, "--gin.EVAL_OUTPUT_DIR=partial"]) == 1
    assert "needs the --gin.IMAGE_TOKENIZER" in capsys.readouterr().err

    assert train("codes", "lm_images", 3, "--gin.BATCH_SIZE=1", files=tokenizer) == 0
    assert train("pre", "lm_layoutlmv3_pretrain", 4, "--gin.IMAGE_TOKENIZER=codes") == 1
    assert "another IMAGE_TOKENIZER's codes" in capsys.readouterr().err

    start = ["--gin.INITIAL_CHECKPOINT_PATH=pre", "--gin.EVAL_PERIOD=0", "--gin.WARMUP_STEPS=1"]
    assert train("layout", "lm_fields", 60, *start, "--gin.LEARNING_RATE=0.01") == 0
    untaught = ["--gin_file=models/text_only.gin", "--gin.LEARNING_RATE=0"]
    assert train("text", "lm_fields", 1, *start, *untaught) == 0
    assert train("other", "lm_pretrain", 1, *start) == 1
    assert "LayoutLMv3 has no head for " in capsys.readouterr().err
    job = ["--gin.MIXTURE_OR_TASK_NAME=lm_fields", "--gin.CHECKPOINT_PATH=['text', 'layout']"]
    assert (
        run(["eval", *job, "--gin.EVAL_SPLIT=train", "--gin.EVAL_OUTPUT_DIR=out", "--html=a.html"])
        == 0
    )
    text, layout = map(json.loads, capsys.readouterr().out.splitlines())
    assert (
        layout["exact"] == 1
        and layout["differences"]["exact"]["difference"] == 1 - text["exact"] > 0
    )
    assert "&lt;script&gt;" in (tmp_path / "a.html").read_text()
    assert run(["predict", "layout", "slips/1.png", "--prompt=Who?"]) == 1
    assert "has no decoder" in capsys.readouterr().err
    assert run(["inspect", "lm_fields", *SMALL, "--html=b.html"]) == 0

    assert run(["convert", "layout", "hf"]) == 0
    config = json.loads((tmp_path / "hf/config.json").read_text())  # Positions count from it.
    assert config["pad_token_id"] == udop_jax.load("hf").vocabulary.special("padding")
    with pytest.raises(TypeError):  # Not an input without its boxes.
        transformers.AutoProcessor.from_pretrained("hf")(
            Image.new("RGB", (9, 9)), ["a"], boxes=[[0] * 4]
        )
    (card,) = re.findall(r"```python\n(.*?)```", (tmp_path / "hf/README.md").read_text(), re.S)
    program = "import sys; sys.modules['jax'] = None\n" + card.replace(
        "invoice.pdf", "../slips/1.png"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd="hf", text=True)
    ours = udop_jax.load("layout", dtype="float32").extract(udop_jax.read("slips/1.png"))
    assert ours["note"].text == SCRIPT and ours["total"].value == 2.5
    without_digits = r"(confidence=\d\.\d{3})\d*"
    assert re.sub(without_digits, r"\1", printed.strip()) == re.sub(
        without_digits, r"\1", str(ours)
    )


def test_a_start_like_wasedas_keeps_its_special_ids_and_epsilon(vocabulary, tmp_path):
    pieces = ModelProto.FromString(vocabulary.to_bytes())
    ordinary = list(pieces.pieces)[3:]
    del pieces.pieces[:]
    for text, kind in [("[PAD]", 3), ("[UNK]", 2), ("[CLS]", 3), ("[SEP]", 3), ("[MASK]", 4)]:
        pieces.pieces.add(piece=text, type=kind)
    pieces.pieces.extend(ordinary)
    config = transformers.RobertaConfig(
        vocab_size=len(pieces.pieces),
        hidden_size=32,
        num_attention_heads=4,
        intermediate_size=512,
        num_hidden_layers=1,
        pad_token_id=0,
        layer_norm_eps=1e-12,
        type_vocab_size=2,
        max_position_embeddings=514,
    )
    transformers.RobertaForMaskedLM(config).save_pretrained(tmp_path / "start")
    (tmp_path / "start/spiece.model").write_bytes(pieces.SerializeToString())
    tasks = {"synthetic_questions": 1, "synthetic_classification": 1}
    given = [f"--gin.INITIAL_CHECKPOINT_PATH={tmp_path}/start", "--gin.EVAL_PERIOD=0"]
    assert train(tmp_path / "run", tasks, 2, *given) == 0

    model = udop_jax.load(tmp_path / "run")
    roles = [model.vocabulary.special(own) for own in ("padding", "start", "separator")]
    own = model.manifest.architecture
    assert (roles, own.epsilon, own.first_position) == ([0, 2, 3], 1e-12, 1)
    assert (own.layout, own.image, own.classes, own.answers_questions) == (True, True, 5, True)
    assert model.classify(support.grid_page(0)).confidence >= 0.2
    assert model.ask(support.grid_page(0), "Who?") is None


@pytest.mark.slow
def test_a_mesh_gives_one_devices_losses(tmp_path):
    job = ["train", *SMALL, "--gin.MIXTURE_OR_TASK_NAME=synthetic_tagging", "--gin.TRAIN_STEPS=3"]
    job += [
        "--gin.BATCH_SIZE=4",
        "--gin.DROPOUT_RATE=0.1",
        "--gin.EVAL_PERIOD=0",
        "--gin.DTYPE=float32",
    ]
    mesh = ["--gin.NUM_PARTITIONS=2", "--gin.STATE_SHARDS=2", "--gin.MICROBATCH_SIZE=1"]
    for name, flags, devices in (("one", [], "1"), ("four", mesh, "4")):
        arguments = [*job, *flags, f"--gin.MODEL_DIR={tmp_path / name}"]
        with support.Process(arguments, {"JAX_NUM_CPU_DEVICES": devices}) as process:
            assert process.status() == 0, process.output
    one, four = (dict(support.losses(tmp_path / name)) for name in ("one", "four"))
    assert four == pytest.approx(one, abs=1e-4)
