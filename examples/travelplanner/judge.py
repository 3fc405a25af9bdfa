"""Judges an itinerary independently of Planrail, the rules or the server.

It reads the dates from the request's text, and prices each booking from the raw data.
"""

import math
import re
from datetime import date, timedelta
from itertools import pairwise

from queries import Json, Request

RULE_CONSTRAINTS = {"budget", "nights", "dates", "repeats"}


def find_listing(reference: Json, booking: Json) -> Json:
    """Returns the cheapest reference row with the booking's name."""
    city = booking["city"]
    title, name, price = {
        "ride": (f"Flight from {booking.get('origin')} to {city} on {booking['date']}", "Flight Number", "Price"),
        "stay": (f"Accommodations in {city}", "NAME", "price"),
        "meal": (f"Restaurants in {city}", "Name", "Average Cost"),
    }[booking["kind"]]
    rows = [{**row, "each": row[price]} for row in reference[title] if row[name] == booking["name"]]
    return min(rows, key=lambda row: row["each"])


def compute_cost(reference: Json, booking: Json, people: int) -> float:
    if booking["name"] in ("taxi", "self-driving"):
        text = reference[f"{booking['name'].capitalize()} from {booking['origin']} to {booking['city']}"]
        return int(text.rsplit(" ", 1)[1]) * math.ceil(people / (4 if booking["name"] == "taxi" else 5))
    row = find_listing(reference, booking)
    return float(row["each"] * booking.get("nights", 1) * math.ceil(people / row.get("maximum occupancy", 1)))


def find_violations(trip: Request, bookings: list[Json]) -> set[str]:
    """Returns the violated constraints: those in RULE_CONSTRAINTS, and TravelPlanner's others."""
    reference, request = trip.reference, trip.parse_inputs()
    first, last = (int(day) for day in re.findall(r"(\d+)(?:st|nd|rd|th)\b", trip.text))
    days = [str(date(2022, 3, day)) for day in range(first, last + 1)]

    rides, stays, meals, visits = ([b for b in bookings if b["kind"] == k] for k in ("ride", "stay", "meal", "visit"))
    # The cities visited on each day, in order; the last is the overnight city.
    current_city, cities_by_day, connected = request["home"], {}, True
    for day in days:
        cities_by_day[day] = [current_city]
        for ride in (ride for ride in rides if ride["date"] == day):
            connected &= ride["origin"] == current_city
            current_city = ride["city"]
            cities_by_day[day].append(current_city)
    booked_nights = [
        (str(date.fromisoformat(s["date"]) + timedelta(n)), s["city"]) for s in stays for n in range(s["nights"])
    ]
    rooms = [find_listing(reference, stay) for stay in stays]
    modes = {ride["name"] if ride["name"] in ("taxi", "self-driving") else "flight" for ride in rides}
    booked_cuisines = " ".join(find_listing(reference, meal)["Cuisines"] for meal in meals)
    whole_days = [day for day in days if len(cities_by_day[day]) == 1]
    names = [[ride["city"] for ride in rides], [meal["name"] for meal in meals], [visit["name"] for visit in visits]]

    satisfied = {
        "budget": sum(compute_cost(reference, booking, request["people"]) for booking in rides + stays + meals)
        <= request["budget"],
        "nights": sorted(booked_nights) == [(day, cities_by_day[day][-1]) for day in days[:-1]],
        "dates": connected
        and current_city == request["home"]
        and all(a["date"] < b["date"] for a, b in pairwise(rides))
        and all(b["city"] in cities_by_day.get(b["date"], []) for b in bookings),
        "repeats": all(len(set(group)) == len(group) for group in names),
        "cities": len({stay["city"] for stay in stays}) == len(days) // 2,
        "whole days": all(
            sum(meal["date"] == day for meal in meals) == 3 and any(visit["date"] == day for visit in visits)
            for day in whole_days
        ),
        "minimum nights": all(
            stay["nights"] >= room["minimum nights"] for stay, room in zip(stays, rooms, strict=True)
        ),
        "room": all(request.get("room", "") in room["room type"] for room in rooms),
        "house rules": all(f"No {request.get('needs')}" not in room["house_rules"] for room in rooms),
        "cuisines": all(cuisine in booked_cuisines for cuisine in request.get("cuisines", "").split()),
        "transport": request.get("avoid") not in modes and ("self-driving" not in modes or len(modes) == 1),
    }
    return {name for name, is_satisfied in satisfied.items() if not is_satisfied}
