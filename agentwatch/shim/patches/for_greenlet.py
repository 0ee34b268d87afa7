"""`greenlet`: the thread's tag changes with each switch, and a new greenlet inherits a call."""

import functools
import sys
from typing import Any

from agentwatch.shim import context, natives
from agentwatch.shim.context import OpenCall, current, tag, this_thread
from agentwatch.shim.patches.imports import when_imported

# Attributes of a greenlet.
_LEFT_IN = "_agentwatch_left_in"  # the tag that it had when it last gave way
_BORN_IN = "_agentwatch_born_in"
_UNSET: Any = object()

schedulers: list[type] = []  # greenlets that serve everyone, and so inherit nothing
_this_thread = natives.thread._local()


def install() -> None:
    when_imported("greenlet", _patch_greenlet)


def assign(greenlet: object, call: OpenCall | None) -> None:
    """For a greenlet that a scheduler will start, and not the code that made it."""
    context.prepare_thread()
    setattr(greenlet, _BORN_IN, call)


def _patch_greenlet(module: Any) -> None:
    if hasattr(module, "settrace"):  # or it is a program's own module of that name
        context.thread_preparers.append(functools.partial(_trace_this_thread, module))
        _trace_this_thread(module)


def _trace_this_thread(module: Any) -> None:
    if vars(_this_thread):
        return
    _this_thread.earlier = module.gettrace()
    module.settrace(_on_switch)
    if this_thread.tagged is not None and current.get(_UNSET) is _UNSET:
        current.set(this_thread.tagged)  # another thread imported greenlet during this one's call


def _on_switch(event: str, greenlets: tuple[Any, Any]) -> None:
    """Runs in the greenlet that is switched to."""
    origin, target = greenlets
    if not origin.dead:
        setattr(origin, _LEFT_IN, this_thread.tagged)
    call = vars(target).pop(_LEFT_IN, _UNSET)
    if call is _UNSET:
        is_new = sys._getframe().f_back is None
        call = _inherit(target) if is_new else current.get()
    tag(call)
    if earlier := getattr(_this_thread, "earlier", None):
        earlier(event, greenlets)


def _inherit(greenlet: object) -> OpenCall | None:
    """A greenlet starts with an empty context, unless its maker gave it one."""
    starter = None if isinstance(greenlet, tuple(schedulers)) else this_thread.tagged
    call: OpenCall | None = current.get(vars(greenlet).pop(_BORN_IN, starter))
    current.set(call)
    return call
