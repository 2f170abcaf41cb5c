"""Prints CORD's values, without boxes, as a label file: `python tools/cord_labels.py CORD`."""

import argparse
import json
from pathlib import Path
from typing import Any

from udop_jax.documents import cord
from udop_jax.fields.field import Field

AMOUNTS = {
    "total": ("total", "total_price"),
    "subtotal": ("sub_total", "subtotal_price"),
    "tax": ("sub_total", "tax_price"),
    "cash": ("total", "cashprice"),
    "change": ("total", "changeprice"),
}


def first(value: Any) -> Any:
    return value[0] if isinstance(value, list) else value


def amount(value: Any) -> Any:
    """As a number, which a spreadsheet would hold. A few of CORD's values are none."""
    plain = Field("", "amount", "id").value(first(value) or "")
    return plain and float(plain)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for split, part in cord.SPLITS.items():
        for file in sorted((folder / part).glob("*.json")):
            parse = json.loads(file.read_bytes())["gt_parse"]
            row = {"file": file.relative_to(folder).as_posix(), "split": split}
            for name, (group, key) in AMOUNTS.items():
                row[name] = amount(first(parse.get(group, {})).get(key))
            menu = parse.get("menu", [])
            row["items"] = [
                {"name": first(item.get("nm")), "price": amount(item.get("price"))}
                for item in (menu if isinstance(menu, list) else [menu])
            ]
            print(json.dumps(row))


if __name__ == "__main__":
    main()
