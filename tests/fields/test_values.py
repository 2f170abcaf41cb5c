import datetime
from decimal import Decimal

import pytest
from babel import dates, numbers
from hypothesis import given
from hypothesis import strategies as st

from udop_jax.fields.field import Field, plain_amount
from udop_jax.fields.text import PageText

AMOUNT, DATE, TEXT = Field("a", "amount"), Field("a", "date"), Field("a")
LOCALES = ["en_US", "en_IN", "de_DE", "de_CH", "fr_FR", "es_ES", "pt_BR", "nl_NL", "ja_JP"]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1234.5", "1234.5"),
        ("1.234,50", "1234.5"),
        ("1 234,50 €", "1234.5"),
        ("CHF 1'234.50", "1234.5"),
        ("12,34,567.00", "1234567"),
        ("¥1,234-", "1234"),
        ("\\1,234", "1234"),
        ("￥１，２３４", "1234"),  # noqa: RUF001
        ("金1,234円也", "1234"),
        ("12万円", "120000"),
        ("1億2,000万円", "120000000"),
        ("金壱万弐千参拾円", "12030"),
        ("Rp. 30.000", "30000"),
        ("1.234,-", "1234"),
        ("$.99", "0.99"),
        ("( 5.00 )", "-5"),
        ("0.125", "0.125"),
        ("-$5.00", "-5"),
        ("$-5.00", "-5"),
        ("(5.00)", "-5"),
        ("5,00-", "-5"),
        ("▲1,000", "-1000"),
        ("-0.00", "0"),
        *((text, None) for text in ["", "1,2,3", "12%", "A12", "2023-10-01", "1.10.2023", "万"]),
    ],
)
def test_amounts_as_they_are_printed(text, value):
    assert AMOUNT.value(text) == value


@pytest.mark.parametrize(
    ("locale", "value"), [(None, "1234"), ("en_US", "1.234"), ("de_DE", "1234"), ("ja", "1234")]
)
def test_the_locale_settles_three_digits_after_a_point(locale, value):
    assert Field("a", "amount", locale).value("1.234") == value


@pytest.mark.parametrize(
    "text",
    "2023-10-01|2023/10/1|1 Oct 2023|01-OCT-23|October 1st, 2023|Oct. 1 2023|1. Oktober 2023|"
    "1er octobre 2023|1 de octubre de 2023|01.10.2023|2023年10月1日|令和5年10月1日|R5.10.1|"
    "令和５年１０月１日|2023-10-01 00:00:00".split("|"),
)
def test_one_day_in_many_spellings(text):
    assert DATE.value(text) == "2023-10-01"


def test_a_date_is_never_guessed():
    assert DATE.value("平成元年1月8日") == "1989-01-08"
    assert [DATE.value(own) for own in ("01/02/2024", "31/02/2024", "1 Foo 2024")] == [None] * 3
    assert DATE.value("13/02/2024") == DATE.value("02/13/2024") == "2024-02-13"
    assert Field("a", "date", "ja").value("24/01/15") == "2024-01-15"
    american = Field("a", "date", day_first=False)
    assert american.value("01/02/2024", PageText(["2.1.10", "14-10-22"])) == "2024-01-02"
    assert american.value("01/02/2024") == "2024-01-02"
    assert american.value("01/02/2024", PageText(["Due", "15/02/2024"])) == "2024-02-01"


@given(st.integers(-(10**10), 10**10), st.sampled_from(LOCALES))
def test_money_that_cldr_spells_is_found_on_a_page(cents, locale):
    amount = Decimal(cents) / 100
    words = numbers.format_currency(amount, "EUR", locale=locale).split()
    assert Field("a", "amount", locale).places(plain_amount(amount), PageText(["Total", *words]))


@given(
    st.dates(datetime.date(1970, 1, 1), datetime.date(2069, 1, 1)),
    st.sampled_from(LOCALES),
    st.sampled_from(["short", "medium", "long"]),
)
def test_a_date_that_cldr_spells_is_found_on_a_page(day, locale, length):
    page = PageText(["No.", "12", "Date:", *dates.format_date(day, length, locale).split(), "7"])
    assert Field("a", "date", locale).places(day.isoformat(), page)


def found(field, value, text):
    page = PageText(text.split())
    return [page.printed(span) for span in field.places(value, page)]


def test_only_whole_values_match_and_every_occurrence_does():
    text = "Total:$16.50 116.50 16.505 -16.50 INV-16.50 16.50% 2 16,50 €"
    assert found(AMOUNT, "16.5", text) == ["$16.50", "16,50 €"]
    assert found(AMOUNT, "99", "$.99 or .99") == []
    assert found(AMOUNT, "10", "2023-10-01 at 10:30") == []
    assert found(TEXT, "inv-12", "INV-123 XINV-12 INV-12-3 No.INV-12,") == ["INV-12"]
    assert found(TEXT, "株式会社ガス", "宛 先 ㍿ ｶﾞ ｽ 御 中") == ["㍿ｶﾞｽ"]


def test_only_text_matches_fuzzily_and_never_its_numbers():
    assert found(TEXT, "Kestrel Metals Ltd", "From Kestre1 Metals Ltd today") == []
    assert found(TEXT, "Kestrel Metals Ltd", "From Kestrel Metais Ltd today") == [
        "Kestrel Metais Ltd"
    ]
    assert found(TEXT, "Order 2023-00017", "Order 2023-00018") == []
    assert (
        found(AMOUNT, "1234567.5", "1,234,567.60") == found(DATE, "2023-10-01", "2023-10-02") == []
    )


def test_a_space_that_ocr_put_after_the_point_is_passed_over():
    assert Field("total", "amount").value("$1,332. 72") == "1332.72"


def test_many_unknown_tokens_stand_for_one_run():
    text = PageText(["請求"] * 300 + ["ab"])
    assert text.matches("<unk> " * 40 + "x", ("<unk>", "請求")) == []
    assert text.matches("<unk> " * 40 + "ab", ("<unk>", "請求")) == [(0, 602)]
