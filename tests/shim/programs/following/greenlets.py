"""Bare greenlets, which switch in the middle of calls."""

import asyncio

from greenlet import getcurrent, greenlet
from marks import NONE, call, each, mark

main = getcurrent()


def take_turns(label):
    mark(label, "before-switch")
    main.switch()
    mark(label, "after-switch")


first, second = (greenlet(lambda label: call(label, take_turns)) for _ in range(2))
first.switch("a1")
second.switch("b1")
mark(NONE, "between")
first.switch()
second.switch()

each(lambda label: greenlet(mark).switch(label, "child"))


def dispatch(label):
    """As in Playwright: a loop in a greenlet starts a program."""

    async def start():
        child = await asyncio.create_subprocess_exec("sh", "-c", f": > marks/a/{label}.program")
        await child.wait()

    asyncio.run(start())


call("a2", lambda label: greenlet(dispatch).switch(label))
mark(NONE, "at-the-end")
