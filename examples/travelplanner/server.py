"""An MCP server over one TravelPlanner request's reference data, with tools to search and to book.

    server.py DATA ROW ITINERARY

A booking is a line appended to ITINERARY. The server checks that the item exists and that `cost` matches.
Constraints on the whole trip are checked by the rules.
"""

import json
import math
import re
import sys
from pathlib import Path
from typing import Any, Literal

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel

Mode = Literal["flight", "self-driving", "taxi"]
SEATS: dict[Mode, int] = {"self-driving": 5, "taxi": 4}
READ_ONLY = ToolAnnotations(read_only_hint=True, open_world_hint=False)

data, row, itinerary = sys.argv[1:]
REFERENCE = json.loads(Path(data, "database/train_ref_info.jsonl").read_text().splitlines()[int(row)])
server = MCPServer("travel", log_level="ERROR")


class Ride(BaseModel):
    name: str
    mode: Mode
    cost: float


class Stay(BaseModel):
    name: str
    cost: float
    room: Literal["Entire home/apt", "Private room", "Shared room"]
    house_rules: str
    minimum_nights: int


class Restaurant(BaseModel):
    name: str
    cost: float
    cuisines: list[str]


def get_rows(title: str) -> list[dict[str, Any]]:
    """The data set stores a sentence instead of an empty list."""
    matches = REFERENCE.get(title)
    return matches if isinstance(matches, list) else []


@server.tool(annotations=READ_ONLY)
def cities() -> list[str]:
    """The cities that can be visited on this trip."""
    return sorted(title.removeprefix("Attractions in ") for title in REFERENCE if title.startswith("Attractions"))


@server.tool(annotations=READ_ONLY)
def rides(origin: str, to: str, date: str, people: int) -> list[Ride]:
    """The ways to travel on a date (YYYY-MM-DD), with the cost for everyone."""
    flights = get_rows(f"Flight from {origin} to {to} on {date}")
    matches = [Ride(name=item["Flight Number"], mode="flight", cost=item["Price"] * people) for item in flights]
    for mode, seats in SEATS.items():
        if price := re.search(r"cost: (\d+)", REFERENCE.get(f"{mode.capitalize()} from {origin} to {to}", "")):
            matches.append(Ride(name=mode, mode=mode, cost=int(price[1]) * math.ceil(people / seats)))
    return matches


@server.tool(annotations=READ_ONLY)
def stays(city: str, nights: int, people: int) -> list[Stay]:
    """Places to stay, with the cost for everyone and all nights. House rules read like "No pets & No parties"."""
    return [
        Stay(
            name=item["NAME"],
            cost=item["price"] * nights * math.ceil(people / item["maximum occupancy"]),
            room=item["room type"],
            house_rules=item["house_rules"],
            minimum_nights=item["minimum nights"],
        )
        for item in get_rows(f"Accommodations in {city}")
    ]


@server.tool(annotations=READ_ONLY)
def restaurants(city: str, people: int) -> list[Restaurant]:
    """Places to eat, with the cost of a meal for everyone."""
    return [
        Restaurant(name=item["Name"], cost=item["Average Cost"] * people, cuisines=item["Cuisines"].split(", "))
        for item in get_rows(f"Restaurants in {city}")
    ]


@server.tool(annotations=READ_ONLY)
def attractions(city: str) -> list[str]:
    """The names of things to see."""
    return [item["Name"] for item in get_rows(f"Attractions in {city}")]


def record_booking(kind: str, is_offered: bool, **booking: Any) -> str:
    if not is_offered:
        raise ToolError(f"there is no such {kind} at that cost")
    with open(itinerary, "a") as file:
        print(json.dumps({"kind": kind, **booking}), file=file)
    return "booked"


@server.tool()
def book_ride(origin: str, to: str, date: str, name: str, people: int, cost: float) -> str:
    """Books one of `rides`."""
    is_offered = any((item.name, item.cost) == (name, cost) for item in rides(origin, to, date, people))
    return record_booking("ride", is_offered, origin=origin, city=to, date=date, name=name, people=people)


@server.tool()
def book_stay(city: str, date: str, nights: int, name: str, people: int, cost: float) -> str:
    """Books one of `stays`, from the night of `date`."""
    is_offered = any((item.name, item.cost) == (name, cost) for item in stays(city, nights, people))
    return record_booking("stay", is_offered, city=city, date=date, nights=nights, name=name, people=people)


@server.tool()
def book_meal(city: str, date: str, name: str, people: int, cost: float) -> str:
    """Books a table at one of `restaurants`."""
    is_offered = any((item.name, item.cost) == (name, cost) for item in restaurants(city, people))
    return record_booking("meal", is_offered, city=city, date=date, name=name, people=people)


@server.tool()
def book_visit(city: str, date: str, name: str) -> str:
    """Books one of `attractions`, which is free."""
    return record_booking("visit", name in attractions(city), city=city, date=date, name=name)


server.run()
