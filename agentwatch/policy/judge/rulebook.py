"""A bound policy's scopes, joined as they apply to the orchestrator and to each tool and role."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from agentwatch.core.client import RESULT_PREFIX
from agentwatch.policy.bound import Bound, BoundScope
from agentwatch.policy.judge.profile import Profile
from agentwatch.policy.judge.redact import Redactor
from agentwatch.policy.matching.expressions import reads_history
from agentwatch.policy.matching.role_names import entry_for

P = TypeVar("P", bound=Profile, covariant=True)
_LONGEST_SECRET = 4096


def role_name(role: str | None) -> str | None:
    """The role as a policy lists it. One read from YAML often ends in a newline."""
    return role.strip() if role else None


class Rulebook(Generic[P]):
    """All that the judge needs of a policy. `join` takes what `Profile` does."""

    def __init__(self, bound: Bound, join: Callable[[str, str, tuple[BoundScope, ...]], P]) -> None:
        self.bound = bound
        self.sha256 = bound.sha256
        self.mode = bound.mode
        self.on_forbidden = bound.on_forbidden
        self.on_ungranted = bound.on_ungranted
        self.redact = Redactor(bound.redact)
        conditions = (c for _, scope in bound.scopes() for c in (*scope.when, *scope.approval_when))
        self.reads_history = bool(bound.rego) or any(reads_history(each) for _, each in conditions)
        outside = (bound.everywhere, bound.orchestrator)
        inside = (bound.everywhere, bound.every_tool)
        self.orchestrator = join("orchestrator", bound.orchestrator.where, outside)
        # What an unlisted tool has, and what is left to any call once it has ended.
        self.residual = join("residual", bound.every_tool.where, inside)
        self._tools: dict[tuple[str, str | None], P] = {}
        for name, tool in bound.tools.items():
            scopes, where = (*inside, tool.scope), tool.scope.where
            self._tools[name, None] = join(f"tool {name!r}", where, scopes)
            for role, scope in (tool.roles or {}).items():
                key = f"tool {name!r} role {role!r}"
                self._tools[name, role] = join(key, where, (*scopes, scope))

    def profile(self, tool: str, role: str | None) -> P:
        found = self._tools.get((tool, self._entry(tool, role)))
        return found or self._tools.get((tool, None)) or self.residual

    def profiles(self) -> list[P]:
        return [self.orchestrator, self.residual, *self._tools.values()]

    def may_use(self, tool: str, role: str | None) -> bool:
        """Whether a listed tool is open to the role."""
        return self.bound.tools[tool].roles is None or self._entry(tool, role) is not None

    def result_size(self, tool: str) -> int:
        """How many bytes of the tool's results are stored."""
        return self.bound.tools.get(tool, self.bound).result_size

    def stored_result(self, tool: str, text: str | None) -> dict[str, Any]:
        """The fields for a call's end. It is masked before it is cut, so no secret is halved."""
        if not text or not (size := self.result_size(tool)):
            return {}
        data = self.redact(text).encode("utf-8", "replace")
        if len(text.encode("utf-8", "replace")) > RESULT_PREFIX - _LONGEST_SECRET:  # cut already
            size = min(size, max(0, len(data) - _LONGEST_SECRET))
        return {"result": data[:size].decode(errors="ignore"), "result_cut": len(data) > size}

    def _entry(self, tool: str, role: str | None) -> str | None:
        known = self.bound.tools.get(tool)
        return entry_for(role_name(role), known.roles) if known and known.roles else None


def rulebook_of(bound: Bound) -> Rulebook[Profile]:
    """For judging alone. `compile_policy` gives one that also has the kernel's tables."""
    return Rulebook(bound, Profile)
