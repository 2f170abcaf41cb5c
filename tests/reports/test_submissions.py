import json

import jsonschema

from udop_jax.datasets import due
from udop_jax.documents.labels import Labels, Query
from udop_jax.reports.submissions import Entry, submission


def test_documents_go_back_into_dues_order_and_a_list_into_its_values():
    wanted = (Query("Which?", None, wants_list=True), Query("Who?", None))
    entries = [
        Entry(name, Labels(queries=wanted, place=n), ["a | b", None])
        for n, name in [(1, "a"), (0, "z")]
    ]
    first, second = map(json.loads, submission("due", "questions", entries).splitlines())
    assert (first["name"], second["name"]) == ("z", "a")
    assert [own["values"] for own in first["annotations"]] == [
        [{"value": "a"}, {"value": "b"}],
        [{"value": ""}],
    ]


def test_a_submission_of_keys_fits_dues_schema_and_reads_back(real_data):
    found = {"town": [{"": "Bath"}], "fee": [], "entry": [{"task": "Parsing", "value": "93.1"}]}
    line = json.loads(submission("due", "key_values", [Entry("a", Labels(), found)]))
    jsonschema.validate(
        line, json.loads((real_data / "samples/due/schema/document.json").read_bytes())
    )
    labels = due.key_values(line["annotations"])
    assert (labels.fields, labels.records) == (
        {"town": ("Bath",)},
        {"entry": tuple(found["entry"])},
    )
