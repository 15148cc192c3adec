"""Loads orders from a CSV file into SQLite, as a whole Paperclip agent and without one call to its API.

With the parameter "day" it loads that day, and asks before it overwrites one. Without, it loads every day in the file.
API_TOKEN signs a receipt of each load. A bad row loads nothing, so a second attempt is safe.
"""

import argparse
import csv
import hmac
import json
import os
import re
import sqlite3
import sys
from collections import Counter
from contextlib import closing
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

COST_PER_ROW_USD = Decimal("0.01")
EX_TEMPFAIL = 75
FORMATS = {
    "order_id": (r"\d+", "a whole number"),
    "ordered_on": (r"\d{4}-\d\d-\d\d", "a date such as 2030-01-31"),
    "product": (r"(?s).+", "a name"),
    "quantity": (r"\d+", "a whole number"),
    "unit_price": (r"\d+(\.\d\d?)?", "an amount such as 34.50"),
}
SCHEMA = """
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, ordered_on TEXT, product TEXT, quantity INTEGER, cents INTEGER);
CREATE TABLE IF NOT EXISTS loads (run_id TEXT, row_count INTEGER, signature TEXT);
"""

Order = tuple[int, str, str, int, int]


def parse_order(row: dict[str, str]) -> Order:
    for column, (pattern, wanted) in FORMATS.items():
        if not re.fullmatch(pattern, row[column]):
            raise ValueError(f"{column} is {row[column]!r}, but must be {wanted}")
    day = date.fromisoformat(row["ordered_on"]).isoformat()
    return int(row["order_id"]), day, row["product"], int(row["quantity"]), int(Decimal(row["unit_price"]) * 100)


def read_orders(source: Path) -> list[Order]:
    orders: dict[int, Order] = {}
    with source.open(newline="", encoding="utf-8-sig") as file:
        reader = csv.reader(file, skipinitialspace=True)
        rows = ([cell.strip() for cell in row] for row in reader if "".join(row).strip())
        try:
            header = [name.lower() for name in next(rows, [])]
            if not set(FORMATS) <= set(header):
                raise ValueError(f"the first row must name these columns, with commas between: {', '.join(FORMATS)}")
            for row in rows:
                if len(row) != len(header):
                    raise ValueError(f"found {len(row)} fields where the header has {len(header)}")
                order = parse_order(dict(zip(header, row)))
                if orders.setdefault(order[0], order) is not order:
                    raise ValueError(f"order {order[0]} appears twice")
        except UnicodeDecodeError:
            raise ValueError(f"{source} is not UTF-8 text; save it with that encoding") from None
        except (ValueError, csv.Error) as error:
            raise ValueError(f"{source}, line {reader.line_num}: {error}") from None
    return list(orders.values())


def progress(text: str) -> None:
    with open(os.environ.get("PAPERCLIP_PROGRESS_FILE", os.devnull), "a", encoding="utf-8") as file:
        print(text, file=file)


def wanted_day() -> str:
    text = os.environ.get("PAPERCLIP_PARAM_DAY", "")
    try:
        return text and date.fromisoformat(text).isoformat()
    except ValueError:
        raise ValueError(f"the parameter day is {text!r}, but must be a date such as 2030-01-31") from None


def load(db: sqlite3.Connection, day: str, orders: list[Order], token: str) -> None:
    signature = hmac.new(token.encode(), json.dumps(orders).encode(), "sha256").hexdigest()
    with db:
        db.execute("DELETE FROM orders WHERE ordered_on = ?", (day,))
        db.executemany("INSERT OR REPLACE INTO orders VALUES (?, ?, ?, ?, ?)", orders)
        db.execute("INSERT INTO loads VALUES (?, ?, ?)", (os.environ.get("PAPERCLIP_RUN_ID"), len(orders), signature))


def write_report(path: Path, orders: list[Order]) -> None:
    sold: Counter[str] = Counter()
    earned: Counter[str] = Counter()
    for _, _, product, quantity, cents in orders:
        sold[product] += quantity
        earned[product] += quantity * cents
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["product", "quantity", "revenue"])
        for product in sorted(sold):
            # A spreadsheet would run a name that starts like a formula.
            name = f"'{product}" if product[0] in "=+-@" else product
            writer.writerow([name, sold[product], f"{Decimal(earned[product]) / 100:.2f}"])


def run(db: sqlite3.Connection, source: Path, database: Path, token: str) -> dict[str, Any]:
    day, answer = wanted_day(), os.environ.get("PAPERCLIP_ANSWER")
    db.executescript(SCHEMA)
    (loaded,) = db.execute("SELECT count(*) FROM orders WHERE ordered_on = ?", (day,)).fetchone()
    if loaded and answer == "keep":
        return {"summary": f"Kept the {loaded} orders of {day}."}
    if loaded and answer != "overwrite":
        choices = [{"key": "overwrite", "label": "Overwrite them"}, {"key": "keep", "label": "Keep them"}]
        return {"summary": f"{day} is loaded already.", "question": {"prompt": f"Overwrite the {loaded} orders of {day}?", "choices": choices}}

    progress(f"Reading {source}")
    try:
        orders = [order for order in read_orders(source) if day in ("", order[1])]
    except OSError as error:
        print(f"The source is down: {error}", file=sys.stderr)
        sys.exit(EX_TEMPFAIL)
    print(f"Read {len(orders)} orders from {source}")
    progress(f"Loading {len(orders)} orders")
    load(db, day, orders, token)
    write_report(Path(os.environ["PAPERCLIP_OUTPUT_DIR"], f"orders-{day or 'all'}.csv"), orders)
    revenue = Decimal(sum(quantity * cents for *_, quantity, cents in orders)) / 100
    return {
        "summary": f"Loaded {len(orders)} orders worth ${revenue:.2f} into {database}.",
        # Paperclip meters work in tokens. This job calls no model, so it reports rows read and written.
        "usage": {"inputTokens": len(orders), "outputTokens": len(orders)},
        "costUsd": float(COST_PER_ROW_USD * len(orders)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, default=Path("orders.csv"))
    parser.add_argument("--database", type=Path, default=Path("warehouse.db"))
    parser.add_argument("--output", choices=["json", "text"], default="text")
    args = parser.parse_args()
    token = os.environ.get("API_TOKEN") or sys.exit("API_TOKEN is not set; give it in the config's env")
    if title := os.environ.get("PAPERCLIP_TASK_TITLE"):
        print("Task:", " ".join(title.split()))
    try:
        with closing(sqlite3.connect(args.database)) as db:
            result = run(db, args.source, args.database, token)
    except (OSError, ValueError, sqlite3.Error) as error:
        sys.exit(str(error))
    print(json.dumps(result) if args.output == "json" else result["summary"])


if __name__ == "__main__":
    main()
