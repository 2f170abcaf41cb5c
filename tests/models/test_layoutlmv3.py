"""Against transformers, on random weights."""

import dataclasses
import json

import jax
import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file

from udop_jax import Document, Exported, UdopError, load
from udop_jax.checkpoints.layoutlmv3_names import pairs
from udop_jax.checkpoints.sources import convert, open_model
from udop_jax.checkpoints.torch_names import from_torch
from udop_jax.documents import synthetic
from udop_jax.documents.images import upright
from udop_jax.inference.engine import Engine
from udop_jax.layers.mode import Mode
from udop_jax.models.padding import Shape
from udop_jax.models.weights import bind, weight_shapes
from udop_jax.objectives import Lengths
from udop_jax.objectives.encoder.inputs import Inputs
from udop_jax.objectives.pictures import PageImages
from udop_jax.runner.configuration import parse_job
from udop_jax.runner.jobs import TrainJob
from udop_jax.runner.step import Loss

EXACT = Mode("float32")
SIZES = {"hidden_size": 48, "num_attention_heads": 4, "intermediate_size": 56}
SIZES |= {"num_hidden_layers": 2, "max_position_embeddings": 258, "layer_norm_eps": 1e-3}


def tags(count):
    return ["O", *(f"{place}-label{number}" for number in range(count) for place in "BI")]


HEADS = {
    "linear tags": ("LayoutLMv3ForTokenClassification", tags(3)),
    "tags": ("LayoutLMv3ForTokenClassification", tags(5)),
    "classes": ("LayoutLMv3ForSequenceClassification", ["a", "b", "c"]),
    "questions": ("LayoutLMv3ForQuestionAnswering", ["start", "end"]),
}


def saved(model, folder, vocabulary=None):
    """With every weight shaken, so that each matters."""
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        weight.data += torch.randn_like(weight) * (2 if "rel_pos" in name else 0.1)
    model.eval().save_pretrained(folder)
    if vocabulary:
        (folder / "tokenizer.json").write_text(vocabulary.tokenizer_json)
    return model


def reference(head, folder, vocabulary):
    name, labels = HEADS[head]
    config = transformers.LayoutLMv3Config(
        **SIZES,
        vocab_size=len(vocabulary),
        coordinate_size=9,
        shape_size=6,
        pad_token_id=vocabulary.special("padding"),
        id2label=dict(enumerate(labels)),
    )
    return saved(getattr(transformers, name)(config), folder, vocabulary)


def example_for(head, seed, vocabulary, image=True):
    (page,) = synthetic.page(seed).pages
    document = Document((page if image else dataclasses.replace(page, image=None),))
    own = Inputs(document, vocabulary, Lengths(256)).after("Who?" * (head == "questions"))[0]
    labels = {
        "classes": {"category": np.array([1])},
        "questions": {"span": np.array([5, 7])},
    }.get(head, {"tags": own.aligned(own.owners % 7)})
    return own.example(**labels)


def their_inputs(example):
    own = {"input_ids": torch.tensor(example.inputs[None]).long()}
    own["bbox"] = torch.tensor(np.rint(example.boxes * 1000)[None]).long()
    if example.image is not None:
        processor = transformers.LayoutLMv3ImageProcessorPil(apply_ocr=False)
        own |= processor(upright(example.image).convert("RGB"), return_tensors="pt")
    return own


@pytest.mark.parametrize("head", HEADS)
def test_each_head_gives_transformers_logits_in_a_padded_batch_with_and_without_images(
    head, encoder_vocabulary, tmp_path
):
    theirs = reference(head, tmp_path, encoder_vocabulary)
    examples = [example_for(head, seed, encoder_vocabulary, seed != 1) for seed in range(3)]
    engine = Engine(open_model(str(tmp_path)), EXACT)
    results = engine.predict(examples) + engine.predict(examples[1:2])
    for example, ours in zip([*examples, examples[1]], results, strict=True):
        length, result = len(example.inputs), theirs(**their_inputs(example))
        if head == "questions":
            expected, ours = (
                torch.cat([result.start_logits, result.end_logits])[:, :length],
                ours[:, :length],
            )
        else:
            expected, ours = result.logits.reshape(-1, ours.shape[-1]), ours[:length]
        np.testing.assert_allclose(ours, expected.detach(), atol=1e-4)


def test_the_gradients_are_transformers_but_the_relative_biases_train_too(
    encoder_vocabulary, tmp_path
):
    theirs, example = (
        reference("tags", tmp_path, encoder_vocabulary),
        example_for("tags", 0, encoder_vocabulary),
    )
    model = open_model(str(tmp_path))
    config, batch = model.manifest.architecture, model.manifest.collator([example], Shape(256, 0))
    ours = jax.jit(jax.grad(lambda w: Loss()(bind(config, w), batch, EXACT)[0]))(model.weights)
    labels = torch.tensor(np.where(example.tags < 0, -100, example.tags)[None]).long()
    theirs(**their_inputs(example), labels=labels).loss.backward()
    gradients = {
        n: np.asarray(torch.zeros_like(w) if w.grad is None else w.grad)
        for n, w in theirs.named_parameters()
    }
    expected = jax.tree.leaves(from_torch(gradients, pairs(config, "layoutlmv3.")))
    for (path, actual), wanted in zip(jax.tree.leaves_with_path(ours), expected, strict=True):
        if "_bias" in jax.tree_util.keystr(path):
            assert actual.any() and not wanted.any()
        else:
            np.testing.assert_allclose(actual, wanted, atol=1e-4, err_msg=str(path))


@pytest.mark.parametrize("head", HEADS)
def test_the_round_trip_is_exact(head, encoder_vocabulary, tmp_path):
    reference(head, tmp_path / "first", encoder_vocabulary)
    convert(str(tmp_path / "first"), tmp_path / "ours")
    convert(str(tmp_path / "ours"), tmp_path / "again")
    first, again = (load_file(tmp_path / own / "model.safetensors") for own in ("first", "again"))
    types = "layoutlmv3.embeddings.token_type_embeddings.weight"
    np.testing.assert_equal(again, first | {types: first[types][:1]})  # Only the first is used.
    _, report = getattr(transformers, HEADS[head][0]).from_pretrained(
        tmp_path / "again", output_loading_info=True
    )
    assert not any(report.values())
    ours, back = (open_model(str(tmp_path / own)) for own in ("ours", "again"))
    assert (ours.manifest, ours.vocabulary) == (back.manifest, back.vocabulary)


def test_a_head_that_an_exported_model_gets_in_pytorch_is_the_one_imported(
    encoder_vocabulary, tmp_path
):
    reference("linear tags", tmp_path / "first", encoder_vocabulary)
    convert(str(tmp_path / "first"), tmp_path / "ours")
    convert(str(tmp_path / "ours"), tmp_path / "again")
    theirs = transformers.LayoutLMv3ForSequenceClassification.from_pretrained(
        tmp_path / "again", id2label={0: "memo", 1: "bill"}, ignore_mismatched_sizes=True
    )
    theirs.save_pretrained(tmp_path / "again")
    with pytest.raises(UdopError, match="its head has changed"):
        Exported(tmp_path / "again", print)
    back = open_model(str(tmp_path / "again"))
    assert back.manifest.task("classification").labels == ("memo", "bill")
    expected = theirs.classifier.out_proj.weight.detach().numpy().T
    np.testing.assert_array_equal(back.weights["class_head"]["output"]["kernel"], expected)


def test_a_tagger_with_its_tags_in_another_order_gives_the_same_tags(encoder_vocabulary, tmp_path):
    theirs, names = reference("linear tags", tmp_path, encoder_vocabulary), tags(3)[::-1]
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"id2label": dict(enumerate(names))}))
    example = example_for("tags", 1, encoder_vocabulary)
    firsts = np.unique(example.owners, return_index=True)[1][1:]
    expected = [names[n] for n in theirs(**their_inputs(example)).logits[0, firsts].argmax(-1)]
    assert [own.label for own in load(tmp_path, dtype="float32").tag(synthetic.page(1))] == expected


def test_without_layout_and_image_it_is_roberta(encoder_vocabulary, tmp_path):
    pad = encoder_vocabulary.special("padding")
    config = transformers.RobertaConfig(
        **SIZES, vocab_size=len(encoder_vocabulary), pad_token_id=pad
    )
    theirs = saved(transformers.RobertaForMaskedLM(config), tmp_path, encoder_vocabulary)
    model, example = open_model(str(tmp_path)), example_for("tags", 0, encoder_vocabulary)
    hidden = np.where(np.arange(len(example.inputs)) % 4, -1, example.inputs)
    example = dataclasses.replace(example, tags=np.zeros(0), hidden_tokens=hidden)
    (ours,) = Engine(model, EXACT).predict([example])
    expected = theirs(torch.tensor(example.inputs[None]).long()).logits[0, ::4].detach()
    np.testing.assert_allclose(ours[: len(expected)], expected, atol=1e-4)
    with pytest.raises(UdopError, match="beyond the model's table of positions"):
        load(tmp_path, input_length=258 - pad)


def test_dalles_encoder_gives_transformers_logits_and_codes(tmp_path):
    config = transformers.FlavaImageCodebookConfig(hidden_size=8, vocab_size=50)
    theirs = saved(transformers.FlavaImageCodebook(config), tmp_path)
    model, examples = open_model(str(tmp_path)), PageImages()(synthetic.page(0))
    processor = transformers.FlavaImageProcessorPil(return_codebook_pixels=True)
    pixels = processor(examples[0].image.convert("RGB"), return_tensors="pt")[
        "codebook_pixel_values"
    ]
    expected = theirs(pixels).detach().permute(0, 2, 3, 1)
    batch = model.manifest.collator(examples, Shape(1, 0))
    logits = jax.jit(lambda w: bind(model.manifest.architecture, w).logits(batch, EXACT))(
        model.weights
    )
    np.testing.assert_allclose(logits, expected, atol=1e-4)
    assert (
        Engine(model, EXACT).predict(examples)[0].tolist() == expected.argmax(-1).ravel().tolist()
    )


@pytest.mark.parametrize(
    ("size", "hidden", "layers", "coordinates"), [("base", 768, 12, 128), ("large", 1024, 24, 171)]
)
def test_the_shipped_sizes_have_transformers_parameters(size, hidden, layers, coordinates):
    given = ["MODEL_DIR='x'", "MIXTURE_OR_TASK_NAME='x'", "TRAIN_STEPS=1"]
    ours = parse_job(TrainJob, [f"models/layoutlmv3_{size}.gin"], given).model
    config = transformers.LayoutLMv3Config(
        hidden_size=hidden,
        num_hidden_layers=layers,
        num_attention_heads=hidden // 64,
        intermediate_size=4 * hidden,
        coordinate_size=coordinates,
        shape_size=hidden // 2 - 2 * coordinates,
        max_position_embeddings=514,
        type_vocab_size=1,
    )
    with torch.device("meta"):
        expected = transformers.LayoutLMv3Model(config).num_parameters()
    assert sum(own.size for own in jax.tree.leaves(weight_shapes(ours))) == expected
