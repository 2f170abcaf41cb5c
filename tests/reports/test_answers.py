import csv
from types import SimpleNamespace

import pytest

from udop_jax.documents import synthetic
from udop_jax.documents.labels import Query
from udop_jax.reports.comparison import Contender, Judged, write_comparison
from udop_jax.reports.table import CsvPrinter


def printed(capsys, **texts):
    found = {n: SimpleNamespace(value=own, text=own, confidence=1) for n, own in texts.items()}
    CsvPrinter().print("a.pdf", found)
    return next(csv.DictReader(capsys.readouterr().out.splitlines()))


def test_a_field_named_like_anothers_column_keeps_its_value(capsys):
    row = printed(capsys, amount_text="five euros", amount="5,00")
    assert (row["amount_text"], row["amount_text_"]) == ("five euros", "5,00")


def test_no_cell_starts_a_formula_even_where_semicolons_separate(capsys):
    assert printed(capsys, note="=1;=2;a=3")["note"] == "'=1;'=2;a=3"


@pytest.mark.parametrize(
    ("true", "right", "wrong"),
    [
        ([Query("Who?", ("ITC Limited", "ITC"))], ["itc"], ["ACME"]),
        ([[{"": ["5"]}]], [[{"": "5"}]], [[{"": "6"}]]),
        ([[{"": ["5", "five"]}]], [[{"": "five"}]], [[{"": "6"}]]),
    ],
)
def test_a_comparison_shows_any_accepted_answer_as_right(true, right, wrong, tmp_path):
    contenders = [Contender("M\udcfcller", {}, {}, [Judged(true, x, x)]) for x in (right, wrong)]
    write_comparison("task", contenders, [synthetic.page(0)], tmp_path / "out.html")
    page = (tmp_path / "out.html").read_text()
    assert page.index('<td class="right">') < page.index('<td class="wrong">')
    assert "{" not in page.partition("<h2>")[2]
