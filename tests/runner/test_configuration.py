import pytest

from udop_jax import UdopError
from udop_jax.runner.configuration import SHIPPED, config_text, parse_job
from udop_jax.runner.jobs import EvalJob, InferJob, TrainJob

TINY = ["experiments/tiny.gin"]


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
        ("TASK_FEATURE_LENGTHS={'input': 3}", "'inputs' or 'targets'"),
        ("TASK_FEATURE_LENGTHS={'inputs': 3", "TASK_FEATURE_LENGTHS"),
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
def test_each_experiment_serves_all_three_commands(file):
    trained = parse_job(TrainJob, [str(file)], ["MODEL_DIR='x'"])
    for kind, run in [(EvalJob, "eval"), (InferJob, "infer")]:
        bindings = ["CHECKPOINT_PATH='x'", f"{run.upper()}_OUTPUT_DIR='y'"]
        assert parse_job(kind, [str(file), f"runs/{run}.gin"], bindings).task == trained.task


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
