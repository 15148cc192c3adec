"""Loads orders from a CSV file into SQLite, and reports the load to Paperclip.

API_TOKEN signs a receipt of each load. Loading a file again replaces its orders, and a bad row loads nothing.
"""

import argparse
import csv
import hmac
import json
import os
import re
import sqlite3
import sys
import urllib.request
from contextlib import closing
from datetime import date
from decimal import Decimal
from pathlib import Path

COST_PER_ROW_USD = Decimal("0.01")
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


def load(database: Path, orders: list[Order], token: str) -> None:
    signature = hmac.new(token.encode(), json.dumps(orders).encode(), "sha256").hexdigest()
    with closing(sqlite3.connect(database)) as db, db:
        db.executescript(SCHEMA)
        db.executemany("INSERT OR REPLACE INTO orders VALUES (?, ?, ?, ?, ?)", orders)
        db.execute("INSERT INTO loads VALUES (?, ?, ?)", (os.environ.get("PAPERCLIP_RUN_ID"), len(orders), signature))


def task_title() -> str:
    """Asks Paperclip what this run's task is called. Outside Paperclip there is none."""
    url, key, task = (os.environ.get(f"PAPERCLIP_{name}") for name in ("API_URL", "API_KEY", "TASK_ID"))
    if not (url and key and task):
        return ""
    request = urllib.request.Request(f"{url}/api/issues/{task}", headers={"Authorization": f"Bearer {key}"})
    with urllib.request.urlopen(request, timeout=30) as response:
        return str(json.load(response)["title"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, default=Path("orders.csv"))
    parser.add_argument("--database", type=Path, default=Path("warehouse.db"))
    parser.add_argument("--output", choices=["json", "text"], default="text")
    args = parser.parse_args()
    token = os.environ.get("API_TOKEN") or sys.exit("API_TOKEN is not set; give it in the config's env")

    try:
        if title := task_title():
            print(f"Task: {title}")
        orders = read_orders(args.source)
        print(f"Read {len(orders)} orders from {args.source}")
        load(args.database, orders, token)
    except (OSError, ValueError, sqlite3.Error) as error:
        sys.exit(str(error))

    revenue = Decimal(sum(quantity * cents for *_, quantity, cents in orders)) / 100
    summary = f"Loaded {len(orders)} orders worth ${revenue:.2f} into {args.database}."
    result = {
        "summary": summary,
        # Paperclip meters work in tokens. This job calls no model, so it reports rows read and written.
        "usage": {"inputTokens": len(orders), "outputTokens": len(orders)},
        "costUsd": float(COST_PER_ROW_USD * len(orders)),
    }
    print(json.dumps(result) if args.output == "json" else summary)


if __name__ == "__main__":
    main()
