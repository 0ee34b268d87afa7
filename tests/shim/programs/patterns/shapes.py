"""The kinds of callable that people make into tools."""

import asyncio
import dataclasses
import functools
import inspect
import pickle
import sys
import typing
from pathlib import Path

from marking import pattern, tool


@tool
def scale(value: int, /, *more: int, factor: int = 2, **labels: str) -> list:
    """Multiply."""
    return [each * factor for each in (value, *more)], labels


@pattern
def every_kind_of_parameter():
    return scale(1), scale(1, 2, factor=3, unit="m")


@pattern
def introspection():
    return (
        scale(1),
        (scale.__name__, scale.__doc__, str(inspect.signature(scale))),
        typing.get_type_hints(scale),
        pickle.loads(pickle.dumps(scale)) is scale,
    )


@pattern
def wrong_arguments():
    scale(1)
    try:
        scale()
    except TypeError as error:
        return type(error)


@pattern
def methods():
    class Counter:
        total = 0

        @tool
        def add(self, n):
            self.total += n
            return self.total

        @classmethod
        @tool
        def name(cls):
            return cls.__name__

        @staticmethod
        @tool
        def zero():
            return 0

        @property
        @tool
        def doubled(self):
            return 2 * self.total

    counter = Counter()
    return counter.add(2), tool(counter.add)(3), Counter.name(), counter.zero(), counter.doubled


@pattern
def decorator_above_classmethod_and_staticmethod():
    class Kit:
        @tool
        @classmethod
        def name(cls, suffix):
            return cls.__name__ + suffix

        @tool
        @staticmethod
        def same(value):
            return value

    return Kit.name("!"), Kit().name("?"), Kit.same(1), Kit().same(2)


@pattern
def partials_objects_and_builtins():
    class Greeter:
        def __call__(self, name):
            return f"hello {name}"

    class Sleeper:
        async def __call__(self, result):
            return await asyncio.sleep(0, result)

    halve = functools.partial(lambda a, b: a / b, b=2)
    woken = asyncio.run(tool(Sleeper())("awake"))
    return tool(halve)(8), tool(Greeter())("ada"), tool(max)(1, 2), woken


@pattern
def cached_and_recursive():
    @functools.cache
    @tool
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    return fibonacci(30), fibonacci.cache_info().hits


@pattern
def objects_pass_by_identity():
    @dataclasses.dataclass
    class Basket:
        items: list

    @tool
    def fill(basket, source):
        basket.items.extend(source)
        return basket

    basket = Basket([])
    return fill(basket, iter("ab")) is basket, basket.items


@pattern
def lazy_results():
    Path("lines").write_text("a\nb\n")
    opened = tool(lambda: open("lines"))()  # noqa: SIM115
    lazy = tool(lambda: (Path("lines").read_text() for _ in range(2)))()
    with opened:
        return opened.read(), list(lazy)


@pattern
def own_exception():
    class Declined(Exception):
        pass

    @tool
    def pay():
        raise Declined("no funds", 402) from KeyError("account")

    try:
        pay()
    except Declined as error:
        return error.args, error.__cause__, getattr(error, "__notes__", None)


def with_arguments(*first, **keywords):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args, retries=0, **kwargs):
            return function(*first, *args, **keywords, **kwargs), retries, sorted(kwargs)

        return wrapper

    return decorate


@pattern
def decorators_that_add_and_take_arguments():
    before = tool(with_arguments("database")(lambda database, query: (database, query)))
    after = tool(with_arguments(session="open")(lambda query, session=None: (query, session)))
    return before("a"), before(query="b"), after("c"), after(query="d"), after("e", retries=2)


@pattern
def validated_by_pydantic():
    import pydantic

    def page(path: Path, size: int = pydantic.Field(default=10)):
        return path, size

    return tool(pydantic.validate_call(page))("a"), tool(pydantic.validate_call(page))("b", "5")


@pattern
def command_of_click():
    import click

    @click.command()
    @click.option("--count", default=1)
    @tool
    @click.pass_context
    def repeat(context, count):
        return [context.info_name] * count

    return repeat(["--count", "2"], "repeat", standalone_mode=False)


@pattern
def annotation_that_names_its_own_class():
    """From Python 3.14 it needs no quotes."""
    name = "Node" if sys.version_info >= (3, 14) else "'Node'"
    defined = {"tool": tool}
    exec(f"class Node:\n @tool\n def same(self, other: {name}): return self is other", defined)
    return defined["Node"]().same(None)


@pattern
def arguments_that_are_not_json():
    @dataclasses.dataclass
    class Node:
        parent: object
        children: list

    root = Node(None, [])
    root.children += [Node(root, []), Node(root, [])]
    values = [root, float("nan"), "\ud800\0", {(1, 2): {3}}, b"\xff", sys.stdin, Node, KeyError()]
    return [tool(lambda value: type(value).__name__)(value) for value in values]
