"""Runs plans in CPython. Reads the tools' answers and the plans as JSON, and prints how each plan went."""

import ast
import bisect
import collections
import copy
import datetime
import gc
import heapq
import io
import itertools
import json
import math
import re
import sys
import traceback
import types


class ToolError(Exception):
    pass


class Endless(BaseException):
    pass


CLASSES = {
    "Type": TypeError,
    "Value": ValueError,
    "Key": KeyError,
    "Index": IndexError,
    "Attribute": AttributeError,
    "Name": NameError,
    "ZeroDivision": ZeroDivisionError,
    "Overflow": OverflowError,
    "StopIteration": StopIteration,
    "Assertion": AssertionError,
    "Tool": ToolError,
    "Runtime": RuntimeError,
    "Timeout": TimeoutError,
}


class Rewrite(ast.NodeTransformer):
    """Adds `x.field`, stops a loop over a list that keeps growing, and records each caught error."""

    def visit_Attribute(self, node):
        self.generic_visit(node)
        if node.attr in ("id", "name", "tags", "extra"):
            return self.call(node, "field", node.value, ast.Constant(node.attr))
        return node

    def visit_For(self, node):
        self.generic_visit(node)
        node.iter = self.call(node.iter, "bounded", node.iter)
        return node

    visit_comprehension = visit_For

    def visit_ExceptHandler(self, node):
        self.generic_visit(node)
        node.body.insert(0, ast.Expr(self.call(node, "caught")))
        return node

    def visit_Try(self, node):
        self.generic_visit(node)
        if node.finalbody:
            # An exit from `finally` discards the error, so it is recorded on the way.
            handler = ast.parse("try: pass\nexcept Exception: caught(); raise").body[0]
            handler.body = [ast.Try(node.body, node.handlers, node.orelse, [])] if node.handlers else node.body
            for part in ast.walk(handler.handlers[0]):
                ast.copy_location(part, node)
            node.body, node.handlers, node.orelse = [handler], [], []
        return node

    def visit_Global(self, node):
        """The plan runs as the body of a function."""
        return ast.copy_location(ast.Nonlocal(node.names), node)

    def call(self, at, name, *args):
        return ast.copy_location(ast.Call(ast.Name(name, ast.Load()), list(args), []), at)


def field(x, name):
    return x[name] if isinstance(x, dict) else getattr(x, name)


def bounded(items):
    for count, item in enumerate(items):
        if count > 200:
            raise Endless
        yield item


def canonical(x):
    if isinstance(x, dict):
        items = [f"{canonical(key)}: {canonical(value)}" for key, value in x.items()]
    elif isinstance(x, set):
        items = sorted(map(canonical, x))
    elif isinstance(x, (list, tuple)):
        items = [canonical(item) for item in x]
    else:
        return repr(x).encode(errors="backslashreplace").decode()
    return f"{type(x).__name__}<{', '.join(items)}>"


def run(source, answers):
    calls, store, raised, printed = [], {}, [], io.StringIO()

    def tool(name):
        def call(x, **rest):
            calls.append(f"{name}({', '.join(map(canonical, [x, *rest.values()]))})")
            chosen = answers[name][sum(calls[-1].encode()) % len(answers[name])]
            if chosen == "fail":
                raise ToolError("boom")
            if name == "put":
                store[canonical(x)] = detached(rest["value"])
            return detached({"echo": x, "get": store.get(canonical(x), 0)}.get(name, chosen))

        return (lambda x, value: call(x, value=value)) if name == "put" else call

    names = {name: tool(name) for name in answers}
    names.update(bisect=bisect, copy=copy, heapq=heapq)
    names.update(defaultdict=collections.defaultdict, itertools=itertools)
    names.update(datetime=datetime, json=json, math=math, re=re, field=field, bounded=bounded)
    names["caught"] = lambda: raised.append(True)
    names["print"] = lambda *values, **options: print(*values, **options, file=printed)
    names["time"] = types.SimpleNamespace(sleep=lambda seconds: calls.append("sleep()"))
    names["get_printed"] = lambda: printed.getvalue().removesuffix("\n") if printed.getvalue() else None
    module = ast.parse("def plan(): return get_printed()")
    module.body[0].body[:0] = Rewrite().visit(ast.parse(source)).body
    try:
        exec(compile(ast.fix_missing_locations(module), "plan", "exec"), names)
    except SyntaxError as error:
        return {"outcome": {"Unsupported": error.msg}, "calls": [], "printed": "", "raised": True}
    # Otherwise CPython fuses instructions across lines in hot code, and may blame an unbound name on the line before.
    sys.setprofile(lambda *_: None)
    try:
        outcome = {"Value": canonical(names["plan"]())}
    except (Exception, Endless) as error:
        lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == "plan"]
        kind = next((name for name, kind in CLASSES.items() if isinstance(error, kind)), type(error).__name__)
        outcome = {"Error": [kind, lines[-1] if lines else 0]}
        raised.append(True)
    sys.setprofile(None)
    return {"outcome": outcome, "calls": calls, "printed": printed.getvalue(), "raised": bool(raised)}


def detached(x):
    """A tool's result shares nothing, not even with itself."""
    if isinstance(x, dict):
        return {key: detached(value) for key, value in x.items()}
    return type(x)(map(detached, x)) if isinstance(x, (list, tuple)) else copy.copy(x)


def main():
    answers, plans = json.load(sys.stdin)
    if sys.version_info[:2] != (3, 11):
        sys.exit("plans follow CPython 3.11: set PLANRAIL_PYTHON to it")
    # With the default threshold, each plan's syntax tree triggers several collections.
    gc.set_threshold(100_000)
    answers = {name: json.loads(text) for name, text in answers}
    json.dump([run(plan, answers) for plan in plans], sys.stdout)


main()
