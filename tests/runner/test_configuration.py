import jax
import pytest

from udop_jax import UdopError
from udop_jax.models.udop.config import UdopConfig
from udop_jax.models.weights import weight_shapes
from udop_jax.runner.configuration import SHIPPED, config_text, parse_job
from udop_jax.runner.jobs import EvalJob, InferJob, InspectJob, TrainJob

TINY = ["experiments/tiny.gin"]


def parameters(config):
    return sum(weight.size for weight in jax.tree.leaves(weight_shapes(config)))


def test_bindings_override_files_and_strings_need_no_quotes():
    job = parse_job(TrainJob, TINY, ["MODEL_DIR=/a b/c", "TRAIN_SPLIT=train[:90%]", "BATCH_SIZE=3"])
    assert (job.model_dir, job.split, job.batch_size) == ("/a b/c", "train[:90%]", 3)
    assert (job.optimizer.beta1, job.optimizer.beta2, job.optimizer.weight_decay) == (
        0.9,
        0.98,
        0.01,
    )


def test_the_saved_config_gives_the_same_job(tmp_path):
    job = parse_job(TrainJob, TINY, ["MODEL_DIR='x'", "UdopConfig.paper_variant=True"])
    (tmp_path / "config.gin").write_text(config_text())
    assert parse_job(TrainJob, ["config.gin"], search_paths=[str(tmp_path)]) == job


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("TRAIN_STEP=3", "did you mean 'TRAIN_STEPS'"),
        ("batch_size=3", "did you mean 'BATCH_SIZE'"),
        ("AdamW.weight_decai=0", "did you mean 'weight_decay'"),
        ("AdamV.beta1=0", "did you mean 'AdamW'"),
        ("MODEL=@UdopConfi()", "did you mean 'UdopConfig'"),
        ("MODEL=None", "need a model file"),
        ("DTYPE=flaot32", "did you mean 'float32'"),
        ("BATCH_SIZE=0", "BATCH_SIZE: .* greater than 0"),
        ("TRAIN_STEPS=many", "TRAIN_STEPS: .* integer"),
        ("DROPOUT_RATE=1", "DROPOUT_RATE"),
        ("LEARNING_RATE=-1", "LEARNING_RATE"),
        ("TASK_FEATURE_LENGTHS={'input': 3}", "'inputs', 'targets' or"),
        ("TASK_FEATURE_LENGTHS={'inputs': 3", "TASK_FEATURE_LENGTHS"),
        ("STAGES=[{'step': 3}]", "did you mean 'steps'"),
        ("STAGES=[{'image_size': 224}]", "either 'steps' or 'epochs'"),
        ("STAGES=[{'steps': 1}, {'steps': 1, 'image_size': 60}]", "STAGES: .* multiple of 16"),
        ("MIXTURE_OR_TASK_NAME={'a': -1}", r"NAME\['a'\]: .* greater than or equal to 0"),
        ("MIXTURE_OR_TASK_NAME=[('a', 1)]", "a valid string or a valid dictionary"),
        ("TRAIN_STEPS=None", "TRAIN_STEPS is not set"),
        ("VisionDecoderConfig.heads=3", "multiple of its heads"),
        ("MODEL_DIR=%NOWHERE", "NOWHERE is not set"),
    ],
)
def test_a_mistake_gets_one_line_with_the_way_out(binding, message):
    with pytest.raises(UdopError, match=message) as caught:
        parse_job(TrainJob, TINY, ["MODEL_DIR='x'", binding])
    assert "\n" not in str(caught.value)


def test_a_missing_macro_or_file_is_named():
    with pytest.raises(UdopError, match="MODEL_DIR is not set"):
        parse_job(TrainJob, TINY)
    with pytest.raises(UdopError, match="INITIAL_CHECKPOINT_PATH is not set"):
        parse_job(TrainJob, [*TINY, "runs/finetune.gin"], ["MODEL_DIR='x'"])
    with pytest.raises(UdopError, match=r"did you mean 'experiments/tiny\.gin'"):
        parse_job(TrainJob, ["experiments/tini.gin"])


@pytest.mark.parametrize(
    "file", sorted(SHIPPED.glob("experiments/*.gin")), ids=lambda path: path.stem
)
def test_each_experiment_serves_every_command(file):
    files = ["experiments/tiny.gin"] * file.stem.startswith("paper") + [str(file)]
    given = ["MODEL_DIR='x'"]
    given += ["INITIAL_CHECKPOINT_PATH='x'"] * (file.stem in ("demo_finetune", "families"))
    leaves_task = file.stem in ("image_tokenizer", "layoutlmv3_japanese", "layoutlmv3_tiny")
    task = ["MIXTURE_OR_TASK_NAME='x'"] * leaves_task
    given += task
    files[:0] = ["experiments/tiny.gin"] * (file.stem == "fields_small")  # It names no Task.
    trained = parse_job(TrainJob, files, given)
    assert parse_job(InspectJob, files, given).task == trained.task
    for kind, run in [(EvalJob, "eval"), (InferJob, "infer")]:
        bindings = ["CHECKPOINT_PATH='x'", f"{run.upper()}_OUTPUT_DIR='y'", *task]
        assert parse_job(kind, [*files, f"runs/{run}.gin"], bindings).task == trained.task


@pytest.mark.parametrize(("name", "millions"), [("large", 794), ("dual", 1098)])
def test_the_papers_recipes_have_its_settings_and_its_parameter_counts(name, millions):
    given = ["MODEL_DIR='x'", "MIXTURE_OR_TASK_NAME='x'"]
    job = parse_job(TrainJob, [f"experiments/paper_{name}.gin"], given)
    assert [(s.image_size, s.epochs) for s in job.stages] == [(224, 1), (512, 1), (1024, 1)]
    optimizer = job.optimizer
    assert (optimizer.learning_rate, optimizer.warmup_steps, job.batch_size) == (5e-5, 1000, 512)
    assert parameters(job.model) == pytest.approx(millions * 1e6, rel=0.01)


def test_large_without_its_vision_decoder_is_the_size_of_the_released_model():
    assert parameters(UdopConfig(vision_decoder=None)) == pytest.approx(741.7e6, abs=1e5)


@pytest.mark.parametrize(
    ("size", "width", "heads", "layers"),
    [("small", 512, 8, 6), ("base", 768, 12, 12), ("large", 1024, 16, 24)],
)
def test_the_sizes_are_t5s(size, width, heads, layers):
    model = parse_job(TrainJob, [*TINY, f"models/{size}.gin"], ["MODEL_DIR='x'"]).model
    assert (model.width, model.heads, model.head_size) == (width, heads, 64)
    assert (model.feed_forward, model.encoder_layers, model.decoder_layers) == (
        4 * width,
        layers,
        layers,
    )
