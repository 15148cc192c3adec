"""Fans days out to the agent named Worker, joins their files into one report, and moves a cursor."""

import csv
import json
import os
from datetime import date, timedelta
from pathlib import Path
from typing import Any

FIRST_DAY = "2030-01-01"

state_file = Path(os.environ["PAPERCLIP_STATE_FILE"])
state: dict[str, Any] = json.loads(state_file.read_text() or "{}")
cursor: str = state.get("next", FIRST_DAY)
owed: list[str] = state.get("failed", [])


def after(day: str, count: int) -> str:
    return (date.fromisoformat(day) + timedelta(days=count)).isoformat()


def plan() -> dict[str, Any]:
    days = owed + [after(cursor, i) for i in range(int(os.environ.get("PAPERCLIP_PARAM_DAYS", "30")))]
    return {
        "summary": f"Loading {len(days)} days, up to {days[-1]}.",
        "subtasks": [{"title": f"Load {day}", "assignee": "Worker", "params": {"day": day}} for day in days],
        "onSubtaskFailure": "continue",
    }


def join(subtasks: list[dict[str, Any]]) -> dict[str, Any]:
    done = [task for task in subtasks if task["status"] == "done"]
    failed = {task["params"]["day"]: task["errorMessage"] or task["status"] for task in subtasks if task["status"] != "done"}
    report = Path(os.environ["PAPERCLIP_OUTPUT_DIR"], "report.csv")
    orders = 0
    with report.open("w", newline="") as out:
        writer = csv.DictWriter(out, ["day", "item", "quantity"])
        writer.writeheader()
        for task in done:
            for path in Path(task["inputsDir"]).glob("*.csv"):
                with path.open(newline="") as part:
                    for row in csv.DictReader(part):
                        writer.writerow(row)
                        orders += 1

    days = {task["params"]["day"] for task in subtasks}
    next_day = max(cursor, after(max(days), 1))
    state_file.write_text(json.dumps({"next": next_day, "failed": sorted(set(owed) - days | set(failed))}))
    lines = [f"Joined {orders} orders of {len(done)} days. The next backfill starts at {next_day}."]
    if failed:
        lines += ["", "These days failed, and are tried again then:", ""] + [f"- {day}: {cause}" for day, cause in failed.items()]
    return {"summary": "\n".join(lines)}


subtasks_file = os.environ.get("PAPERCLIP_SUBTASKS_FILE")
print(json.dumps(join(json.loads(Path(subtasks_file).read_text())) if subtasks_file else plan()))
