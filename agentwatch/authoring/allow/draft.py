"""A policy file's own data while rules are added to it, however briefly the file spells it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from agentwatch.policy.bound import Bound, FileRule
from agentwatch.policy.judge.rulebook import role_name
from agentwatch.policy.language.fields import as_list, fold
from agentwatch.policy.matching import role_names
from agentwatch.records.call import Call

Section = dict[str, Any]


class Draft:
    """`bound` is the whole policy, with its bases. A `call` of None stands for the orchestrator."""

    def __init__(self, data: Section, bound: Bound) -> None:
        self.data, self._bound = data, bound

    def grant(self, call: Call | None, verb: str, rule: Any) -> None:
        _add(_section(self._narrowest_scope(call), "allow"), verb, rule)

    def lift(self, call: Call | None, verb: str, path: str) -> None:
        _add(_section(self._narrowest_scope(call), "lift"), verb, path)

    def let_outlive(self, call: Call) -> None:
        tool = self._tool(call)
        tool[_key(tool, "background")] = True

    def admit(self, call: Call) -> None:
        """Opens the tool to the call's role, where this file is the one that lists them."""
        role, known = role_name(call.role), call.tool in self._bound.tools
        if _get(self.data, "policies") is not None:  # only an entry there gets the role's limits
            for entry in as_list(_get(self.data, "policies")):
                if _get(entry, "role") == role:
                    _add(entry, "allowed_tools", {"name": call.tool})
        elif not known:
            self._tool(call).update({"roles": [role_names.escape(role)]} if role else {})
        elif role and isinstance(roles := _get(self._tool(call), "roles"), dict):
            roles.setdefault(_role_key(roles, call), {})
        elif role and roles is not None:
            _add(self._tool(call), "roles", _role_key(list(map(str, as_list(roles))), call))

    def widen_checks(self, call: Call, argument: str, key: str, value: Any) -> None:
        """Adds to that list in each of this file's checks of the argument that has one."""
        for scope in self._scopes(call):
            checks = _get(scope, "args")
            for check in as_list(checks.get(argument) if isinstance(checks, dict) else None):
                if _get(check, key) is not None:
                    _add(check, key, value)

    def make_exception(
        self, call: Call | None, rule: FileRule, path: str, but: str | None = None
    ) -> bool:
        """False if this file has no such forbid. `but` is a part of `path` that stays forbidden."""
        field, found = "program" if rule.verb == "exec" else "path", False
        for scope in self._scopes(call):
            forbid = _get(scope, "forbid")
            written = _get(forbid, rule.verb)
            for place, item in enumerate(list(as_list(written))):
                item = item if isinstance(item, dict) else {field: item}
                if str(_get(item, field)) != rule.text or _get(item, "args") is not None:
                    continue
                found, earlier = True, list(as_list(_get(item, "except")))
                if path in earlier:
                    continue
                _add(item, "except", path)
                if isinstance(written, list):
                    written[place] = item
                else:
                    forbid[_key(forbid, rule.verb)] = item
                if but:
                    _add(forbid, rule.verb, {field: but, "except": earlier} if earlier else but)
        return found

    def _scopes(self, call: Call | None) -> Iterator[Any]:
        """Those that apply, as far as this file has them."""
        yield _get(self.data, "everywhere")
        yield _get(self.data, "every_tool" if call else "orchestrator")
        tools = _get(self.data, "tools")
        if call and isinstance(tools, dict):
            yield tools.get(call.tool)
            roles = _get(tools.get(call.tool), "roles")
            if isinstance(roles, dict):
                yield roles.get(_role_key(roles, call))

    def _tool(self, call: Call) -> Section:
        return _named(_section(self.data, "tools"), call.tool)

    def _narrowest_scope(self, call: Call | None) -> Section:
        if call is None:
            return _section(self.data, "orchestrator")
        tool, known = self._tool(call), self._bound.tools.get(call.tool)
        listed: Sequence[str] = list(known.roles or ()) if known else ()
        if len(listed) < 2 or not role_names.entry_for(role_name(call.role), listed):
            return tool
        key = _key(tool, "roles")
        if not isinstance(tool.get(key), dict):
            # A list that named this role alone would shut out the others of a base.
            tool[key] = {str(name): {} for name in as_list(tool.get(key, listed))}
        return _named(tool[key], _role_key(tool[key], call))


def _key(section: Section, word: str) -> str:
    """As the file spells that word of the language."""
    return next((key for key in section if fold(key) == word), word)


def _role_key(roles: Iterable[str], call: Call) -> str:
    """The entry that the role falls under. A new one beside a wildcard would shed its forbids."""
    role, keys = role_name(call.role) or "", {key.strip(): key for key in roles}
    return keys.get(role_names.entry_for(role, keys) or "", role_names.escape(role))


def _get(section: Any, word: str) -> Any:
    return section.get(_key(section, word)) if isinstance(section, dict) else None


def _section(parent: Section, word: str) -> Section:
    return _named(parent, _key(parent, word))


def _named(parent: Section, name: str) -> Section:
    if not isinstance(parent.get(name), dict):  # absent, empty or `~`
        parent[name] = {}
    found: Section = parent[name]
    return found


def _add(section: Section, word: str, item: Any) -> None:
    key = _key(section, word)
    items = as_list(section.get(key))
    if item not in items:
        section[key] = items
        items.append(item)
