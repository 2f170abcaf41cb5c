import numpy as np
import pytest

from tests.cli.test_layoutlmv3 import SMALL
from tests.runner.test_hosts import two_hosts
from tests.support import rows
from udop_jax import UdopError
from udop_jax.cli.main import run
from udop_jax.documents import synthetic
from udop_jax.inference.engine import open_engine
from udop_jax.layers.mode import Mode
from udop_jax.objectives.pictures import PageImages
from udop_jax.runner import image_codes, registry


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("codes") / "tokenizer"
    given = ["--gin_file=experiments/image_tokenizer.gin", "--gin.ImageTokenizerConfig.width=4"]
    macros = {"MODEL_DIR": folder, "MIXTURE_OR_TASK_NAME": "synthetic_slips_images"}
    macros |= {"TRAIN_STEPS": 1, "BATCH_SIZE": 1, "EVAL_PERIOD": 0}
    assert run(["train", *given, *(f"--gin.{key}={own}" for key, own in macros.items())]) == 0
    return str(folder)


@pytest.mark.slow
def test_only_missing_parts_are_tokenized_and_an_unknown_page_is_an_error(tokenizer, monkeypatch):
    monkeypatch.setattr(image_codes, "_DOCUMENTS_IN_A_PART", 2)
    engine = open_engine(tokenizer, Mode("float32"), None, {})
    task = registry.find("synthetic_slips_layoutlmv3_pretrain")
    files = image_codes._files(engine, "digest", task, "train[:5]")
    before = [own.stat().st_ino for own in files]
    files[1].rename(files[1].with_name("elsewhere"))
    image_codes._files(engine, "digest", task, "train[:5]")
    assert np.equal(before, [own.stat().st_ino for own in files]).tolist() == [True, False, True]

    table = image_codes._Table(files)
    documents = list(task.documents("train[:5]"))
    expected = engine.predict([PageImages()(own)[0] for own in documents])
    np.testing.assert_array_equal([table(own).pages[0].image_codes for own in documents], expected)
    with pytest.raises(UdopError, match="lacks the codes of a page"):
        table(synthetic.page(0))


@pytest.mark.slow
def test_two_hosts_of_two_readers_pretrain_on_codes(tokenizer, tmp_path, stack):
    macros = {"MODEL_DIR": tmp_path, "MIXTURE_OR_TASK_NAME": "synthetic_slips_layoutlmv3_pretrain"}
    macros |= {"TRAIN_STEPS": 2, "BATCH_SIZE": 4, "EVAL_PERIOD": 0, "TRAIN_SPLIT": "train[:8]"}
    macros |= {"IMAGE_TOKENIZER": tokenizer, "DATA_READERS": 2}
    given = ["train", *SMALL, *(f"--gin.{key}={own}" for key, own in macros.items())]
    for host in two_hosts(stack, given):
        assert host.status() == 0, host.output
    assert all(own["image_tokens"] > 4 * 50 for own in rows(tmp_path / "train/metrics.jsonl"))
    assert len(list(tmp_path.glob("checkpoint_2/run/data_position_*"))) == 4
