import collections
import json

import pytest
import seqio

from tests import downloads, support
from udop_jax import UdopError, load, read, tasks
from udop_jax.checkpoints.folder import save_model
from udop_jax.checkpoints.model import Manifest, Model
from udop_jax.cli.main import run
from udop_jax.datasets.formats import FORMATS
from udop_jax.documents import files, synthetic
from udop_jax.models.architectures import collator
from udop_jax.models.image_tokenizer import ImageTokenizerConfig
from udop_jax.models.layoutlmv3.config import LayoutLMv3Config
from udop_jax.models.padding import Shape
from udop_jax.models.udop.config import UdopConfig
from udop_jax.models.weights import initial_weights
from udop_jax.objectives import Example, Lengths
from udop_jax.runner import registry
from udop_jax.runner.configuration import SHIPPED, parse_job
from udop_jax.runner.jobs import EvalJob, InferJob, InspectJob, TrainJob
from udop_jax.tensorflow_bridge import numpy_iterator
from udop_jax.text.vocabulary import Vocabulary

LENGTHS = Lengths(128, 64, 64, 4)
GIN_FILES = sorted(path.relative_to(SHIPPED).as_posix() for path in SHIPPED.glob("*/*.gin"))
RECIPES = [own for own in GIN_FILES if not own.startswith(("runs/", "models/"))]


def shipped_names():
    names = (*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names())
    return [
        own
        for own in names
        if own.startswith(tuple(f"{n}_" for n in (*FORMATS, "synthetic", "udop")))
    ]


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("benchmarks")
    for name, write in downloads.WRITERS.items():
        write(folder / name)
        given = [str(folder / name), f"--name={name}", f"--format={name}"]
        assert run(["prepare", *given, f"--tfds_data_dir={folder}/tfds"]) == 0
    yield f"--tfds_data_dir={folder}/tfds"
    seqio.set_tfds_data_dir_override(None)


def test_every_task_and_mixture_goes_from_its_files_to_a_batch_of_training_pages(
    data_dir, vocabulary, encoder_vocabulary
):
    seqio.set_tfds_data_dir_override(data_dir.partition("=")[2])
    examples = {}
    for name in shipped_names():
        for own in registry.rates(name).keys() - examples.keys():
            is_encoders = "layoutlmv3" in own
            config = (
                LayoutLMv3Config()
                if is_encoders
                else ImageTokenizerConfig()
                if own.endswith("_images")
                else UdopConfig()
            )
            used = encoder_vocabulary if is_encoders else vocabulary
            tasks.use_vocabulary(used)
            dataset = registry.find(own).get_dataset(vars(LENGTHS), "train", shuffle=False)
            examples[own] = list(map(Example.from_features, numpy_iterator(dataset.take(4))))
            batch = collator(config, 224 if is_encoders else 32)(examples[own], Shape(132, 64))
            assert batch.image_size and any(mask.any() for mask in batch.scored.values()), own
            tokens = [t for e in examples[own] for t in (*e.inputs, *e.targets) if t != 1]
            assert "heldout" not in used.decode(tokens), own
    assert len(examples) > 5 * len(FORMATS)
    rates = registry.rates("udop_full")  # Every dataset here has one training document.
    assert rates["tabfact_inference"] == pytest.approx(1 / 13) and len(rates) == 16
    assert rates["iit_cdip_layout_modeling"] == pytest.approx(1 / 13 / 4)


@pytest.mark.parametrize("file", GIN_FILES)
def test_every_shipped_gin_file_parses_and_trains_on_a_training_split(file):
    kinds = {"runs/eval.gin": EvalJob, "runs/infer.gin": InferJob, "runs/inspect.gin": InspectJob}
    kind = kinds.get(file, TrainJob)
    text = (SHIPPED / file).read_text()
    needed = {
        EvalJob: ["CHECKPOINT_PATH='x'", "EVAL_OUTPUT_DIR='x'"],
        InferJob: ["CHECKPOINT_PATH='x'", "INFER_OUTPUT_DIR='x'"],
        InspectJob: [],
        TrainJob: ["MODEL_DIR='x'", "INITIAL_CHECKPOINT_PATH='x'", "TRAIN_STEPS=1"],
    }[kind] + ["EPOCHS=1"] * (file == "runs/benchmark.gin")
    needed += ["MIXTURE_OR_TASK_NAME='synthetic_tagging'"] * ("\nMIXTURE_OR_TASK_NAME" not in text)
    sizes = {
        "models/dual.gin": ["models/tiny.gin"],
        "models/text_only.gin": ["models/layoutlmv3_tiny.gin"],
    }
    job = parse_job(kind, [*sizes.get(file, ()), file], needed)
    assert registry.find(job.task) and (kind is not TrainJob or job.split == "train")


def test_a_benchmarks_epochs_give_way_to_other_stages():
    given = ["MODEL_DIR='x'", "INITIAL_CHECKPOINT_PATH='x'", "STAGES=[{'steps': 7}]"]
    assert [own.steps for own in parse_job(TrainJob, ["benchmarks/cord.gin"], given).stages] == [7]


def at_tiny_size(model_folder, out):
    macros = {"MODEL_DIR": out, "INITIAL_CHECKPOINT_PATH": model_folder, "TRAIN_STEPS": None}
    macros |= {"STAGES": [{"steps": 2}], "IMAGE_SIZE": 32, "BATCH_SIZE": 2, "LENGTH_BUCKETS": 1}
    macros |= {"TASK_FEATURE_LENGTHS": {"inputs": 128, "targets": 64, "characters": 64}}
    macros |= {"STATE_SHARDS": 1, "VISION_CHECKPOINT_PATH": None, "AdamW.multipliers": {}}
    sizes = {"width": 32, "heads": 4, "head_size": 8, "feed_forward": 48}
    macros |= {f"UdopConfig.{name}": size for name, size in sizes.items()}
    macros |= {"UdopConfig.encoder_layers": 2, "UdopConfig.decoder_layers": 2}
    return ["--gin_file=models/tiny.gin", *(f"--gin.{name}={own}" for name, own in macros.items())]


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    config, folder = ImageTokenizerConfig(4), tmp_path_factory.mktemp("tokenizer") / "ours"
    save_model(
        Model(Manifest(config, 112, Lengths()), Vocabulary.blank(), initial_weights(config, 0)),
        folder,
    )
    return folder


def trains(name, first, model_folder, tokenizer, out, steps=2):
    """`name` tells which model it is for."""
    given = [own for own in at_tiny_size(model_folder, out) if "Udop" not in own][1:]
    given += ["--gin.INITIAL_CHECKPOINT_PATH=None", "--gin.JITTER=0"]
    if "layoutlmv3" in name or "roberta" in name:
        given += [
            "--gin_file=models/layoutlmv3_tiny.gin",
            "--gin.IMAGE_SIZE=224",
            f"--gin.IMAGE_TOKENIZER={tokenizer}",
        ]
    elif name.endswith(("_images", "image_tokenizer.gin")):
        given += ["--gin_file=models/image_tokenizer.gin", "--gin.ImageTokenizerConfig.width=4"]
    else:
        given = at_tiny_size(model_folder, out)
    given.append(f"--gin.STAGES={[{'steps': steps}]}")
    return run(["train", *first, *given]) == 0 and len(support.losses(out)) == steps


@pytest.mark.slow
@pytest.mark.parametrize("file", RECIPES)
def test_every_recipe_takes_two_steps(file, data_dir, model_folder, tokenizer, tmp_path):
    first = [f"--gin_file={file}", data_dir, "--gin.EVAL_PERIOD=0", "--gin.BEST_METRIC=None"]
    try:
        parse_job(InspectJob, [file], ["INITIAL_CHECKPOINT_PATH=None"])
    except UdopError:  # It leaves the Task to its user.
        kind = (
            "layoutlmv3_pretrain"
            if "layoutlmv3" in file
            else "images"
            if "tokenizer" in file
            else "pretrain"
        )
        first.append(f"--gin.MIXTURE_OR_TASK_NAME=cord_{kind}")
    assert trains(file, first, model_folder, tokenizer, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [own for own in shipped_names() if own in seqio.MixtureRegistry.names()]
)
def test_every_mixture_trains(name, data_dir, model_folder, tokenizer, tmp_path):
    first = [f"--gin.MIXTURE_OR_TASK_NAME={name}", "--gin.EVAL_PERIOD=0", data_dir]
    assert trains(name, first, model_folder, tokenizer, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["udop", "layoutlmv3", "_images"])
def test_every_task_takes_two_steps(kind, data_dir, model_folder, tokenizer, tmp_path):
    """In one run for each model, which is compiled once."""
    names = [own for own in shipped_names() if own in seqio.TaskRegistry.names()]
    names = [
        n for n in names if kind == next((k for k in ("layoutlmv3", "_images") if k in n), "udop")
    ]
    first = [
        f"--gin.MIXTURE_OR_TASK_NAME={dict.fromkeys(names, 1)}",
        "--gin.EVAL_PERIOD=0",
        data_dir,
    ]
    first.append("--gin.TRAIN_SPLIT=train[:1]")
    assert trains(kind, first, model_folder, tokenizer, tmp_path, 4 * len(names))
    steps = collections.Counter(
        row["task"] for row in support.rows(tmp_path / "train/metrics.jsonl")
    )
    assert min(steps[name] for name in names) >= 2


def test_one_model_answers_every_family_and_writes_submissions(
    data_dir, model_folder, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    names = ["rvl_cdip_classification", "publaynet_layout_analysis", "docbank_text_lookup"]
    names += ["pwc_key_values", "docvqa_questions", "tabfact_inference"]
    given = [f"--gin.MIXTURE_OR_TASK_NAME={dict.fromkeys(names, 1)}", "--gin.EVAL_PERIOD=0"]
    assert run(["train", *at_tiny_size(model_folder, "run"), *given, data_dir]) == 0

    files.write_page(synthetic.slip(1).pages[0], tmp_path / "a.png")
    flags = {"--classify": "label", "--verify=It is 7.": "label", "--locate=Title": "regions"}
    flags |= {"--key=Leaderboard entry": "values", "--find=Total": "found", "--ask=Who?": "answer"}
    capsys.readouterr()
    for flag, key in flags.items():
        assert run(["predict", "run", "a.png", flag]) == 0
        assert list(json.loads(capsys.readouterr().out))[:2] == ["file", key]
    assert run(["predict", "run", "a.png", "--locate=titel"]) == 1
    assert "did you mean 'title'" in capsys.readouterr().err
    model, page = load("run"), read("a.png")  # It has learnt nothing, but cannot leave its labels.
    assert model.classify(page).label == "invoice"
    assert model.verify([page], "So it is.")[0].label in ("Entailment", "Not Entailment")

    def submitted(task, form):
        given = [f"--gin.MIXTURE_OR_TASK_NAME={task}", f"--gin.SUBMISSION={form}", data_dir]
        job = ["--gin.CHECKPOINT_PATH=run", "--gin.INFER_OUTPUT_DIR=out", "--gin.EVAL_SPLIT=test"]
        return run(["infer", *given, *job]) or json.loads(
            next(tmp_path.glob(f"out/{task}-submission.*")).read_text()
        )

    assert [own["questionId"] for own in submitted("docvqa_questions", "docvqa")] == [5]
    first, second = submitted("tabfact_inference", "due")["annotations"]
    assert second["key"] == "It is 7." and first["values"][0]["value"] in "01"
    assert submitted("tabfact_inference", "docvqa") == 1
