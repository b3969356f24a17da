"""Recall@20 of `agent.search` on conversations from LoCoMo.

LoCoMo and its evidence labels are the work of Maharana et al., "Evaluating Very Long-Term Conversational
Memory of LLM Agents", ACL 2024. Give the folder that holds its conversations, one JSON file each.
"""

import argparse
import json
import re
import statistics
import tempfile
from pathlib import Path

from pixagent import Agent, MockModel


def recalls(path, db, embedder):
    data = json.loads(path.read_text())
    lines = [line for name, session in data.items() if re.fullmatch(r"session_\d+", name) for line in session]
    agent = Agent("locomo", model=MockModel(), db=db, embedder=embedder, reset=True)
    agent.conversation(path.stem).append(
        {"role": "user" if line["speaker"] == data["speaker_a"] else "assistant", "content": text_of(line)}
        for line in lines
    )
    places = {line["dia_id"]: seq for seq, line in enumerate(lines, 1)}
    for question in data["qa"]:
        if evidence := {places[name] for name in question["evidence"] if name in places}:
            found = {hit.seq for hit in agent.search(question["question"], path.stem, k=20)}
            yield len(evidence & found) / len(evidence)


def text_of(line):
    photo = f" [photo: {line['blip_caption']}]" if line.get("blip_caption") else ""
    return f"{line['speaker']}: {line['text']}{photo}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--db", help="a database in which the agent 'locomo' may be reset")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        db = options.db or Path(scratch, "locomo.db")
        for embedder in (None, "local"):
            found = [r for path in sorted(options.folder.glob("*.json")) for r in recalls(path, db, embedder)]
            print(f"embedder={embedder}: recall@20 {statistics.mean(found):.3f} over {len(found)} questions")


if __name__ == "__main__":
    main()
