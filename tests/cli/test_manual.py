"""Runs the manual's commands and snippets as they are written, but for a few steps only."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT
from udop_jax.cli.main import run
from udop_jax.runner import demo

PAGES = [
    "training",
    "pretraining",
    "tasks",
    "prediction",
    "editing",
    "fields",
    "languages",
    "supervised",
    "layoutlmv3",
]
SHORT = ["--gin.TRAIN_STEPS=5", "--gin.EVAL_PERIOD=0", "--gin.BEST_METRIC=None"]


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README", *(f"docs/{name}" for name in PAGES)])
def test_a_page_of_the_manual_works(page, t5, real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "path").mkdir()
    (tmp_path / "path/to").symlink_to(real_data)
    shutil.copy(next((real_data / "funsd").rglob("*.png")), "form.png")
    if page == "docs/fields":
        subprocess.run(
            [sys.executable, ROOT / "tools/invoices.py", "invoices", "--count=30"], check=True
        )
    if page == "docs/layoutlmv3":
        if not list(Path("/usr/share/fonts").rglob("NotoSansCJK-Regular.ttc")):
            pytest.skip("needs the package fonts-noto-cjk")
        tool = ROOT / "tools/japanese_invoices.py"
        subprocess.run([sys.executable, tool, "seikyu", "--count=30"], check=True)
    if page == "docs/prediction":
        for name in ("PRETRAINING", "FINE_TUNING"):
            (tmp_path / name).write_text(f"include '{getattr(demo, name)}'\nTRAIN_STEPS = 5")
            monkeypatch.setattr(demo, name, name)
        assert run(["demo"]) == 0

    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / f"{page}.md").read_text(), re.S)
    assert blocks
    for language, code in blocks:
        if code.startswith("# my_tasks.py"):
            (tmp_path / "my_tasks.py").write_text(code)
        elif language == "python":
            exec(code, {})
        elif "FOLDER" not in code:
            for command in re.findall(r"^udop ([^>\n]*)", code.replace("\\\n", ""), re.M):
                assert run(shlex.split(command) + SHORT * command.startswith("train")) == 0, command
