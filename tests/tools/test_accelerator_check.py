import json
import os
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.slow
def test_it_runs_small_on_a_cpu_without_tensorflow_or_gin(tmp_path):
    for name in ("tensorflow", "seqio", "gin"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    options = ["--image-size=224", f"--json={tmp_path / 'rows.json'}"]
    result = subprocess.run(
        [sys.executable, ROOT / "tools/accelerator_check.py", *options],
        env=os.environ | {"PYTHONPATH": str(tmp_path), "JAX_NUM_CPU_DEVICES": "4"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    rows = json.loads((tmp_path / "rows.json").read_text())
    assert sum(row["part"] == "attention" for row in rows) >= 12
    assert {row["first"] for row in rows if row["part"] == "predict"} == {32}
    assert result.stdout.count("x transformers") == 2
