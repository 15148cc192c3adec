"""Builds a model's prompt from the task and the connection instructions, and prints it. Call your model where it does."""

import argparse
import json
import os
from pathlib import Path
from typing import Any


def read_json(variable: str) -> dict[str, Any]:
    """Reads the file that a variable names. The variable is empty when there is no such file."""
    path = os.environ.get(variable)
    return json.loads(Path(path).read_bytes()) if path else {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--company-id", default=os.environ.get("PAPERCLIP_COMPANY_ID"))
    company = parser.parse_args().company_id

    instructions = read_json("PAPERCLIP_CONNECTION_INSTRUCTIONS_FILE")
    session = read_json("PAPERCLIP_CONTEXT_FILE").get("session") or {}

    print(f"You work for {company}. Your task is {os.environ.get('PAPERCLIP_TASK_ID', 'to check your inbox')}.")
    if instructions:
        print(f"\n{instructions['text']}")

    # sessionParams come back on the next run, so the digest tells whether the instructions changed.
    digest = instructions.get("digest")
    state = "no" if not digest else "the same" if digest == session.get("digest") else "new"
    print(json.dumps({"summary": f"Built a prompt with {state} connection instructions.", "sessionParams": {"digest": digest}}))


if __name__ == "__main__":
    main()
