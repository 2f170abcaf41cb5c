import json
import re
import shutil

import jax
import numpy as np
import pytest
import torch
import transformers

import udop_jax as udop
from tests import support
from udop_jax.checkpoints.sources import convert, export, open_model
from udop_jax.checkpoints.warm_start import warm_start
from udop_jax.layers.mode import Mode
from udop_jax.models.weights import bind
from udop_jax.objectives import page_examples


def assert_same_weights(actual, expected):
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


@pytest.fixture
def exported(model, tmp_path):
    export(model, tmp_path / "hf")
    return tmp_path / "hf"


@pytest.mark.parametrize("paper_variant", [False, True])
def test_a_round_trip_through_pytorch_changes_nothing(vocabulary, tmp_path, paper_variant):
    model = support.random_model(vocabulary, paper_variant=paper_variant)
    export(model, tmp_path / "hf")
    theirs, report = transformers.UdopForConditionalGeneration.from_pretrained(
        tmp_path / "hf", output_loading_info=True
    )
    assert not any(report.values())
    theirs.save_pretrained(tmp_path / "saved", max_shard_size="200KB")
    transformers.AutoProcessor.from_pretrained(tmp_path / "hf").save_pretrained(tmp_path / "saved")
    convert(str(tmp_path / "saved"), tmp_path / "back")

    back = open_model(str(tmp_path / "back"))
    assert_same_weights(back.weights, model.weights)
    assert back.manifest == model.manifest
    assert back.vocabulary.tokens == vocabulary.tokens
    assert back.vocabulary.encode("Ｔotal ﬁlters 42") == vocabulary.encode("Total filters 42")  # noqa: RUF001


def test_the_vision_decoder_survives_an_export_and_does_not_disturb_pytorch(painter, tmp_path):
    export(painter, tmp_path / "hf")
    _, report = transformers.UdopForConditionalGeneration.from_pretrained(
        tmp_path / "hf", output_loading_info=True
    )
    assert not any(report.values())
    back = open_model(str(tmp_path / "hf"))
    assert_same_weights(back.weights, painter.weights)
    assert back.manifest == painter.manifest
    (tmp_path / "hf/vision_decoder.safetensors").unlink()
    assert list(open_model(str(tmp_path / "hf")).manifest.tasks) == ["forms_tagging"]


def test_the_model_cards_snippet_prints_our_answer(model_folder, exported, monkeypatch):
    (snippet,) = re.findall(r"```python\n(.*?)```", (exported / "README.md").read_text(), re.S)
    monkeypatch.chdir(exported)
    names = {}
    exec(snippet, names)
    document = udop.Document.from_words(names["words"], names["pixel_boxes"], image=names["image"])
    ours = udop.load(model_folder, dtype="float32")
    expected = ours.vocabulary.decode(names["tokens"][0, 1:].tolist())
    assert ours.generate(document, "Word Tagging.", 256) == expected != ""


@pytest.mark.parametrize("form", ["legacy", "bfloat16"])
def test_other_forms_of_weights_open(model, exported, form):
    theirs = transformers.UdopForConditionalGeneration.from_pretrained(
        exported, dtype=torch.bfloat16
    )
    tensors = {name: tensor.clone() for name, tensor in theirs.state_dict().items()}
    (exported / "model.safetensors").unlink()
    if form == "legacy":
        torch.save(tensors, exported / "pytorch_model.bin")
    else:
        theirs.save_pretrained(exported)
    rounded = jax.tree.map(lambda w: w.astype("bfloat16").astype("float32"), model.weights)
    assert_same_weights(open_model(str(exported)).weights, rounded)


def test_a_udop_from_elsewhere_gets_its_authors_prompts(exported):
    config = json.loads((exported / "config.json").read_text())
    del config["udop_jax"]
    (exported / "config.json").write_text(json.dumps(config))
    tasks = udop.load(exported).manifest.tasks
    assert tasks["classification"].prompt == "document classification."


@pytest.mark.parametrize("part", ["config/model.json", "config/spiece.model", "weights"])
def test_an_incomplete_model_folder_names_what_is_missing(model_folder, tmp_path, part):
    copy = shutil.copytree(model_folder, tmp_path / "copy")
    (copy / part).rename(tmp_path / "elsewhere")
    with pytest.raises(udop.UdopError, match=f"without {part}"):
        udop.load(copy)


def test_damaged_weights_are_named(model_folder, exported, tmp_path):
    copy = shutil.copytree(model_folder, tmp_path / "copy")
    for folder, message in [(copy / "weights", "weights: damaged"), (exported, "not a readable")]:
        largest = max(folder.rglob("*"), key=lambda path: path.stat().st_size)
        largest.write_bytes(largest.read_bytes()[:1000])
        with pytest.raises(udop.UdopError, match=message):
            udop.load(copy if folder.name == "weights" else folder)


def test_conversion_overwrites_nothing(model_folder, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(udop.UdopError, match="already exists"):
        convert(str(model_folder), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_mistyped_local_path_is_not_looked_up_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.snapshot_download", pytest.fail)
    (tmp_path / "runs").mkdir()
    with pytest.raises(udop.UdopError, match="runs/invoics: no such folder"):
        udop.load("runs/invoics")


def test_a_later_t5_is_refused_with_the_reason(tmp_path):
    transformers.T5Config(feed_forward_proj="gated-gelu").save_pretrained(tmp_path)
    with pytest.raises(udop.UdopError, match="feed_forward_proj is gated-gelu"):
        open_model(str(tmp_path))


def test_starting_from_t5_with_the_new_weights_at_zero_is_t5(t5):
    source = open_model(t5)
    config = source.manifest.architecture
    start = warm_start(source, config, seed=0)
    assert "1,101 rows of token_embedding" in start.report
    assert re.search("Loaded .*encoder/layers.*\nNew: .*encoder/cell_embedding", start.report)
    encoder = start.weights["encoder"]
    for name in ("cell_embedding", "horizontal_bias", "vertical_bias"):
        encoder[name] = jax.tree.map(np.zeros_like, encoder[name])

    targets = source.vocabulary.encode("Das Haus")
    prompt, lengths = "translate English to German:", source.manifest.lengths
    (own,) = page_examples(
        support.grid_page(3), source.vocabulary, lengths, prompt, lambda *_: targets
    )
    batch = support.collate([own], None)
    scores = jax.jit(lambda w: bind(config, w).score(batch, Mode("float32")))(start.weights)
    inputs, labels = (torch.tensor(x[None]).long() for x in (own.inputs, own.targets))
    logits = transformers.T5ForConditionalGeneration.from_pretrained(t5)(
        inputs, labels=labels
    ).logits
    expected = logits.gather(-1, labels[..., None]).detach().numpy()[..., 0]
    np.testing.assert_allclose(scores.target_logit, expected, atol=1e-3)
