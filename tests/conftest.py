import contextlib
import json
import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import pytest
from hypothesis import HealthCheck, settings

from tests import support
from udop_jax.documents import synthetic
from udop_jax.text.encoder_vocabulary import EncoderVocabulary
from udop_jax.text.vocabulary import Vocabulary, sentencepiece_proto

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Keeps tests, and the commands that they start, out of the user's datasets and caches."""
    import jax

    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared
    os.environ["TFDS_DATA_DIR"] = str(tmp_path_factory.mktemp("tfds"))
    os.environ.setdefault("HF_HOME", str(Path("~/.cache/huggingface").expanduser()))
    os.environ["XDG_CACHE_HOME"] = str(shared / "cache")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(shared / "xla")
    jax.config.update("jax_compilation_cache_dir", str(shared / "xla"))


@pytest.fixture(scope="session")
def vocabulary():
    texts = [" ".join(synthetic.page(seed).pages[0].words) for seed in range(60)]
    return Vocabulary.train(texts, 300)


@pytest.fixture(scope="session")
def encoder_vocabulary(vocabulary):
    return EncoderVocabulary.from_sentencepiece(sentencepiece_proto(vocabulary.to_bytes()))


@pytest.fixture(scope="session")
def model(vocabulary):
    return support.random_model(vocabulary)


@pytest.fixture(scope="session")
def model_folder(model, tmp_path_factory):
    from udop_jax.checkpoints.folder import save_model

    folder = tmp_path_factory.mktemp("model") / "ours"
    save_model(model, folder)
    return folder


@pytest.fixture(scope="session")
def painter(vocabulary):
    """A model with a vision decoder."""
    return support.random_model(vocabulary, 64, vision_decoder=support.VISION_DECODER)


@pytest.fixture(scope="session")
def painter_folder(painter, tmp_path_factory):
    from udop_jax.checkpoints.folder import save_model

    folder = tmp_path_factory.mktemp("painter") / "ours"
    save_model(painter, folder)
    return folder


@pytest.fixture(scope="session")
def quick(vocabulary, tmp_path_factory):
    """Makes the arguments of a very small training run."""
    file = tmp_path_factory.mktemp("vocabulary") / "spiece.model"
    file.write_bytes(vocabulary.sentencepiece_model)

    def arguments(model_dir, steps, **macros):
        macros = {"MODEL_DIR": model_dir, "TRAIN_STEPS": steps, "VOCABULARY": file} | macros
        return ["train", *support.QUICK, *(f"--gin.{name}={own}" for name, own in macros.items())]

    return arguments


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("UDOP_TEST_DATA"):
        pytest.skip("set UDOP_TEST_DATA to a folder with funsd/ and cord/ in it")
    return Path(os.environ["UDOP_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def t5():
    if not os.environ.get("UDOP_TEST_HUB"):
        pytest.skip("set UDOP_TEST_HUB=1 to download T5-small")
    return "google-t5/t5-small"


@pytest.fixture
def stack():
    with contextlib.ExitStack() as own:
        yield own


@pytest.fixture
def forms(tmp_path):
    """Six synthetic pages in FUNSD's layout."""
    for seed in range(6):
        split = tmp_path / "forms" / ("training_data" if seed < 4 else "testing_data")
        document = synthetic.page(seed)
        page = document.pages[0]
        form = [
            {
                "label": entity.label or "other",
                "words": [
                    {"text": page.words[w], "box": page.boxes[w].tolist()} for w in entity.words
                ],
            }
            for entity in document.entities
        ]
        for folder in ("annotations", "images"):
            (split / folder).mkdir(parents=True, exist_ok=True)
        (split / "annotations" / f"{seed}.json").write_text(json.dumps({"form": form}))
        page.image.save(split / "images" / f"{seed}.png")
    return tmp_path / "forms"
