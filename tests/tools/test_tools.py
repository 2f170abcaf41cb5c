import importlib

import pytest

from tests.support import ROOT


@pytest.mark.parametrize("name", sorted(own.stem for own in (ROOT / "tools").glob("*.py")))
def test_each_tool_imports_and_says_what_it_is_for(name, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    assert importlib.import_module(name).__doc__
