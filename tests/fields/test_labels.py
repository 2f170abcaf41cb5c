import datetime
import json

import openpyxl
import pytest

from udop_jax import UdopError
from udop_jax.datasets import folder as corpus
from udop_jax.fields.labelling import Entry, read_labels

CLEAN = "file,total,due_date,number\na.pdf,1234.5,2023-10-01,00123\nb.pdf,7,2023-10-25,\n"
EXPECTED = {
    "a.pdf": {"total": ("1234.5",), "due_date": ("2023-10-01",), "number": ("00123",)},
    "b.pdf": {"total": ("7",), "due_date": ("2023-10-25",), "number": ()},
}


def labels(tmp_path, content, name="labels.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_labels(tmp_path / name, **options)


def workbook(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Invoices")
    for row in [
        ["Invoices"],
        [],
        [None, "File name", "Total", "Due Date", "Number"],
        [None, "a.pdf", 1234.5, datetime.datetime(2023, 10, 1), "00123"],
        [None, "b.pdf", 7, datetime.date(2023, 10, 25)],
    ]:
        sheet.append(row)
    book.save(tmp_path / "made.xlsx")
    return (tmp_path / "made.xlsx").read_bytes()


SAVED = {
    "clean.csv": CLEAN,
    "marked.csv": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "unicode.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "german.csv": "Rechnungen, 2023\n\nFile;TOTAL;Due Date;Number\n"
    "a.pdf;1.234,50;01.10.2023;00123\n;;;\nb.pdf;7,00;25.10.2023;-\n",
    "american.csv": 'file,total,due_date,number\na.pdf,"$1,234.50",10/1/2023,00123\n'
    "b.pdf,$7,10/25/2023",
    "british.csv": CLEAN.replace("2023-10-01", "01/10/2023").replace("2023-10-25", "25/10/2023"),
    "lines.jsonl": '{"file": "a.pdf", "total": 1234.50, "due_date": "1 Oct 2023", '
    '"number": "00123"}'
    '\n\n{"File": "b.pdf", "Total": 7, "due date": "2023-10-25", "number": null}',
    "book.xlsx": workbook,
}


@pytest.mark.parametrize("name", SAVED)
def test_a_label_file_as_people_save_it_gives_the_clean_files_labels(tmp_path, name):
    read = labels(tmp_path, SAVED[name](tmp_path) if callable(SAVED[name]) else SAVED[name], name)
    assert {file: entry.labels.fields for file, entry in read.entries.items()} == EXPECTED
    assert [field.type for field in read.fields] == ["amount", "date", "text"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("file,total\n", "no rows"),
        ("name,total\na.pdf,1\n", "no header with a column called 'file'"),
        ("file,total,Total\na.pdf,1,2\n", "two columns called 'total'"),
        ("file,total\na.pdf,1,50\n", "line 2 has more cells"),
        ("file,total\na.pdf,1\n,1\n", "line 3 names no file"),
        ("file,total\na.pdf,1\na.pdf,2\n", "line 3: its file has an earlier row"),
        ("file,total\na,1\nb,2\nc,soon\n", "line 4: total is 'soon', which is no amount"),
        ("file,due\na.pdf,01/02/2024\n", "line 2: due is '01/02/2024', which is two dates"),
        ("file,total\na.pdf,#N/A\n", "line 2: a cell holds #N/A"),
        ("file,question,answers\na,b,c\n", "none called 'answer'"),
        ('file,vendor\na,"Acme\nb,Foo\n', "never closed"),
        ("file,total,\na,1,50\n", "line 2 has more cells"),
        ("file,split\na.pdf,trian\n", "did you mean 'train'"),
        ("file,name\na.pdf,Größe\n".encode("cp1252"), "not in UTF-8"),
    ],
)
def test_what_cannot_be_read_for_sure_is_named(tmp_path, content, cause):
    with pytest.raises(UdopError, match=f"labels.csv: .*{cause}"):
        labels(tmp_path, content)


def test_identifiers_stay_text_and_an_empty_row_is_not_labelled(tmp_path):
    read = labels(tmp_path, "file,consumer_no,tax_id,sum,group\na,123,456,7,x\nb,,,,y\n")
    assert [field.type for field in read.fields] == ["text", "text", "amount"]
    assert (read.entries["b"].labels.fields, read.entries["b"].group) == ({}, "y")


def test_merged_cells_fill_their_rows_and_formulas_need_their_results(tmp_path):
    book = openpyxl.Workbook()
    for row in [["file", "group", "total"], ["a", "Acme", 1], ["b", None, 2]]:
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save(tmp_path / "a.xlsx")
    assert read_labels(tmp_path / "a.xlsx").entries["b"].group == "Acme"
    book.active["C3"] = "=1+2"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(UdopError, match="line 3: a cell holds an unsaved formula"):
        read_labels(tmp_path / "a.xlsx")


def test_flags_settle_types_and_the_order_of_dates(tmp_path):
    content = "file,due,code\na.pdf,01/02/2024,1.50\n"
    read = labels(tmp_path, content, types=["Code=text", "due=date:en-GB"], locale="en_US")
    assert read.entries["a.pdf"].labels.fields == {"due": ("2024-02-01",), "code": ("1.50",)}


def test_line_items_classes_and_questions(tmp_path):
    row = {"file": "a", "class": "bill", "items": [{"name": "Tea", "price": "1,50"}, {"name": "X"}]}
    rows = [row | {"question": "Who?", "answer": ["Al", "Bo"]}, row | {"question": "Why?"}]
    read = labels(tmp_path, "\n".join(map(json.dumps, rows)), "a.jsonl")
    own = read.entries["a"].labels
    assert [(f.path, f.type) for f in read.fields] == [
        ("items.name", "text"),
        ("items.price", "amount"),
    ]
    assert own.records == {"items": ({"name": "Tea", "price": "1.5"}, {"name": "X"})}
    assert (own.category, [query.answers for query in own.queries]) == ("bill", [("Al", "Bo"), ()])


def sources(folder, contents, entries=None):
    for name, content in contents.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content)
    return corpus.labelled(folder, corpus.documents_in(folder), entries or {})


def test_rows_find_their_files_and_ocr_is_no_document_of_its_own(tmp_path):
    names = "2023/A.PDF 2023/A.json b.png b.png.ocr.json c.hocr .d.pdf notes.txt".split()
    rows = {"C:\\scans\\2023\\a.pdf": Entry(group="1"), "b": Entry(group="2"), "z.pdf": Entry()}
    rows["2024/A.PDF"] = Entry()
    found, missing = sources(tmp_path, dict.fromkeys(names, ""), rows)
    groups = {own.name: own.entry and own.entry.group for own in found}
    assert (groups, missing) == (
        {"2023/A.PDF": "1", "b.png": "2", "c.hocr": None},
        ["z.pdf", "2024/A.PDF"],
    )
    with pytest.raises(UdopError, match=r"'b' may be b\.pdf or b\.png"):
        sources(tmp_path, {"b.pdf": ""}, rows)


def test_the_split_is_stable_and_keeps_copies_and_groups_together(tmp_path):
    def splits(contents, entries=None):
        return {
            own.name: own.split for own in corpus.split(sources(tmp_path, contents, entries)[0])
        }

    first = splits({f"{n}.pdf": str(n) for n in range(300)})
    assert 15 < list(first.values()).count("validation") < 45
    second = splits({f"copy{n}.pdf": str(n) for n in range(600)})
    assert all(second[name] == second[f"copy{name}"] == own for name, own in first.items())

    grouped = splits({}, {f"{n}.pdf": Entry(group=f"vendor {n % 3}") for n in range(300)})
    by_vendor = [
        {grouped[f"{kind}{n}.pdf"] for n in range(v, 300, 3) for kind in ("", "copy")}
        for v in range(3)
    ]
    assert sorted(map(tuple, by_vendor)) == [("train",), ("train",), ("validation",)]

    chosen = splits({}, {"0.pdf": Entry(split="test")})
    assert {name for name, own in chosen.items() if own != "train"} == {"0.pdf", "copy0.pdf"}
    with pytest.raises(UdopError, match="identical or of one group"):
        splits({}, {"0.pdf": Entry(split="test"), "copy0.pdf": Entry(split="train")})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("file,iban\na.pdf,1.23457E+11", "lost digits"),
        ("file,due date\na.pdf,45200", "count of days"),
        ("file,due\na.pdf,########", "line 2: a cell holds ####"),
        ("file,statement,holds\na.pdf,It is paid.,maybe", "line 2: holds is 'maybe'"),
    ],
)
def test_a_cell_that_has_lost_its_meaning_is_refused(tmp_path, content, cause):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(UdopError, match=cause):
        read_labels(tmp_path / "a.csv")


def test_a_linked_folder_is_read_once(tmp_path):
    for name in ("pages", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "elsewhere/a.pdf").touch()
    (tmp_path / "pages/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "pages")
    assert corpus.documents_in(tmp_path / "pages") == [tmp_path / "pages/linked/a.pdf"]


def test_numbers_mean_what_their_column_and_their_format_show(tmp_path):
    (tmp_path / "a.csv").write_text("file,total\na,0.30000000000000004\nb,12.345\nc, $-   ")
    entries = read_labels(tmp_path / "a.csv").entries
    assert [entries[own].labels.fields["total"] for own in "bc"] == [("12.345",), ("0",)]
    book = openpyxl.Workbook()
    book.active.append(["file", "total", "number", "rate"])
    book.active.append([1, 3.7981, 42, 0.19])
    for cell, form in zip(book.active[2], ["0000", "#,##0.00", "00000", "0%"], strict=True):
        cell.number_format = form
    book.save(tmp_path / "a.xlsx")
    fields = read_labels(tmp_path / "a.xlsx").entries["0001"].labels.fields
    assert fields == {"total": ("3.8",), "number": ("00042",), "rate": ("19%",)}
