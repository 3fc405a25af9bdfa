"""Parses TravelPlanner's natural-language training requests into the plan's inputs."""

import json
import re
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

Json = dict[str, Any]

CUISINES = ("American", "Chinese", "French", "Indian", "Italian", "Mediterranean", "Mexican")

# For each preference, the regular expression that selects each of its values.
PREFERENCE_PATTERNS = {
    "room": {"Entire": "entire rooms", "Private": "private rooms"},
    "needs": {
        "children under 10": "children",
        "parties": "parties",
        "pets": r"\bpet",
        "smoking": "smoking",
        "visitors": "visitors",
    },
    "avoid": {"self-driving": "self-driv|drive ourselves", "flight": "flight|flying"},
}


def extract_match(pattern: str, text: str) -> str:
    matches = re.search(pattern, text)
    if not matches:
        raise SystemExit(f"nothing matches `{pattern}` in: {text}")
    return matches[1]


@dataclass
class Request:
    row: int
    text: str
    reference: Json

    def parse_inputs(self) -> Json:
        """Returns the inputs of the plan and the rules. Reference keys contain each leg's cities and date."""
        legs = [title for title in self.reference if title.startswith("Flight from")]
        start, end = (date.fromisoformat(extract_match(" on (.+)", leg)) for leg in (legs[0], legs[-1]))
        party_match = re.search(r"(?:group of|party of|for) (\d+|two|three|a pair)(?![- ]day|\d)", self.text)
        size = party_match[1] if party_match else "1"
        preferences = {
            preference: value
            for preference, values in PREFERENCE_PATTERNS.items()
            for value, pattern in values.items()
            if re.search(pattern, self.text, re.IGNORECASE)
        }
        if cuisines := [cuisine for cuisine in CUISINES if cuisine in self.text]:
            preferences["cuisines"] = " ".join(cuisines)
        return {
            "home": extract_match("from (.+) to ", legs[0]),
            "start": str(start),
            "end": str(end),
            "days": (end - start).days + 1,
            "people": {"two": 2, "a pair": 2, "three": 3}.get(size) or int(size),
            "budget": int(extract_match(r"\$([\d,]*\d)", self.text).replace(",", "")),
            **preferences,
        }


def load_requests(data: Path) -> list[Request]:
    chats = (data / "finetuning_data/std_travelplanner.jsonl").read_text().splitlines()
    references = (data / "database/train_ref_info.jsonl").read_text().splitlines()
    return [
        Request(row, json.loads(chat)["messages"][1]["content"].rsplit("Query:", 1)[1], json.loads(reference))
        for row, (chat, reference) in enumerate(zip(chats, references, strict=True))
    ]
