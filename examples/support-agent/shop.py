"""The shop's MCP server. Planrail fills each `customer` argument from the signed-in user's token."""

import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

DATABASE_PATH = "refunds.db"
PAYMENT_SECONDS = 2
READ_ONLY = ToolAnnotations(read_only_hint=True, open_world_hint=False)


@dataclass
class Order:
    id: str
    item: str
    total: float
    days_since_delivery: int


@dataclass
class Refund:
    order_id: str
    amount: float
    state: Literal["pending", "paid"]


ORDERS = {
    "alice": [Order("A-100", "Mug", 18.5, 3), Order("A-101", "Kettle", 120, 9)],
    "bob": [Order("B-200", "Lamp", 45, 5), Order("B-201", "Chair", 210, 64)],
}

server = MCPServer("shop")


def execute_sql(statement: str, *parameters: object) -> list[tuple[float, float]]:
    with closing(sqlite3.connect(DATABASE_PATH)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def find_order(customer: str, order_id: str) -> Order:
    for order in list_orders(customer):
        if order.id == order_id:
            return order
    raise ToolError(f"the customer has no order {order_id!r}")


@server.tool(annotations=READ_ONLY)
def list_orders(customer: str) -> list[Order]:
    """Lists the customer's orders."""
    return ORDERS.get(customer, [])


@server.tool()
def start_refund(customer: str, order_id: str, amount: float) -> Refund:
    """Starts the refund of an order. The payment takes a few seconds."""
    total = find_order(customer, order_id).total
    if not 0 < amount <= total:
        raise ToolError(f"amount must be above 0 and at most the order's total, {total}")
    try:
        execute_sql("INSERT INTO refunds VALUES (?, ?, ?)", order_id, amount, time.time() + PAYMENT_SECONDS)
    except sqlite3.IntegrityError:
        # With one refund per order, a large refund cannot be split into small ones that need no approval.
        raise ToolError(f"order {order_id} already has a refund") from None
    return Refund(order_id, amount, "pending")


@server.tool(annotations=READ_ONLY)
def get_refund(customer: str, order_id: str) -> Refund:
    """Returns the current state of an order's refund."""
    order = find_order(customer, order_id)
    for amount, payment_time in execute_sql("SELECT amount, payment_time FROM refunds WHERE order_id = ?", order.id):
        return Refund(order_id, amount, "paid" if time.time() >= payment_time else "pending")
    raise ToolError(f"order {order_id} has no refund")


if __name__ == "__main__":
    execute_sql("CREATE TABLE IF NOT EXISTS refunds (order_id TEXT PRIMARY KEY, amount REAL, payment_time REAL)")
    server.run()
