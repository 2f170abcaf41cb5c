from pathlib import Path

import pytest
import tensorflow as tf
from PIL import Image

from tests.support import rows
from udop_jax.runner.logs import MetricLog


def test_tensorflow_reads_the_events_and_a_resumed_log_forgets_later_rows(tmp_path):
    with MetricLog(tmp_path / "rows.jsonl", tmp_path, 0) as log:
        for step in (1, 2, 3):
            log.write(step, {"loss": step / 2}, task="a")
        log.write_image(3, "page", Image.new("L", (5, 4)))
    (file,) = tmp_path.glob("events.out.tfevents*")
    events = list(tf.compat.v1.train.summary_iterator(str(file)))
    values = [(event.step, value) for event in events for value in event.summary.value]
    assert [(step, v.tag, v.simple_value, v.image.width) for step, v in values] == [
        (1, "loss", 0.5, 0),
        (2, "loss", 1, 0),
        (3, "loss", 1.5, 0),
        (3, "page", 0, 5),
    ]
    with MetricLog(tmp_path / "rows.jsonl", tmp_path, 1) as log:
        log.write(2, {"loss": 7})
    assert [row["loss"] for row in rows(tmp_path / "rows.jsonl")] == [0.5, 7]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's /dev/full")
def test_a_full_disk_names_the_file_and_blocks_nothing(tmp_path):
    log = MetricLog(tmp_path / "rows.jsonl", tmp_path, 0)
    (tmp_path / "rows.jsonl").symlink_to("/dev/full")
    with pytest.raises(OSError, match=r"No space left on device: .*rows\.jsonl"), log:
        log.write(1, {"loss": 1})
