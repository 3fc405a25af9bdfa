"""The time and cost models, applied to the `model_calls` that `planrail show --json` reports."""

import bisect
import json
from dataclasses import dataclass, field

from model_server import iter_strings, tokenize
from task_set import Json

ROUND_SECONDS = 1.48
OUTPUT_TOKENS_PER_SECOND = 192
#: Relative to an uncached input token.
CACHED_TOKEN_PRICE = 0.1
OUTPUT_TOKEN_PRICE = 5


def compute_seconds(model_calls: list[Json]) -> float:
    """Returns the modelled duration of one run: the longest chain of model calls that did not overlap."""
    finished: list[tuple[float, float]] = []
    for call in sorted(model_calls, key=lambda call: call["started"]):
        start = max((modelled_end for real_end, modelled_end in finished if real_end <= call["started"]), default=0)
        real_end = float("inf") if call["ended"] is None else call["ended"]
        finished.append((real_end, start + ROUND_SECONDS + call["tokens"]["output"] / OUTPUT_TOKENS_PER_SECOND))
    return max((modelled_end for _, modelled_end in finished), default=0)


def serialize_preamble(request: Json) -> str:
    """Returns the tool definitions and the system prompt, in the order in which providers cache them."""
    return f"{json.dumps(request['tools']) if request['tools'] else ''}\n{request['system']}\n"


def measure_common_prefix(left: str, right: str) -> int:
    return bisect.bisect(range(len(left)), False, key=lambda index: not right.startswith(left[: index + 1]))


@dataclass
class PromptCache:
    """Counts as cached the longest prefix that a prompt shares with any previous prompt."""

    sorted_prompts: list[str] = field(default_factory=list)

    def insert_prompt(self, prompt: str) -> int:
        """Returns the length of the prefix of `prompt` that was already cached."""
        index = bisect.bisect(self.sorted_prompts, prompt)
        neighbors = self.sorted_prompts[max(index - 1, 0) : index + 1]
        self.sorted_prompts.insert(index, prompt)
        return max((measure_common_prefix(prompt, neighbor) for neighbor in neighbors), default=0)

    def insert_preambles(self, model_calls: list[Json]) -> None:
        """Caches the preamble of each role's first request, as previous tasks on the same tools would have."""
        for call in {call["role"]: call for call in reversed(model_calls)}.values():
            self.insert_prompt(serialize_preamble(call["request"]))

    def charge_call(self, call: Json) -> float:
        """Caches the call's prompt, and returns its cost in uncached input tokens."""
        prompt = serialize_preamble(call["request"]) + "\n".join(iter_strings(call["request"]["messages"]))
        uncached_fraction = len(tokenize(prompt[self.insert_prompt(prompt) :])) / len(tokenize(prompt))
        input_price = uncached_fraction + (1 - uncached_fraction) * CACHED_TOKEN_PRICE
        return float(call["tokens"]["input"] * input_price + call["tokens"]["output"] * OUTPUT_TOKEN_PRICE)
