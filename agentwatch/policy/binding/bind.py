"""A document on one machine: symlinks, PATH, home and the run's command are looked up here."""

import glob
import os
from collections.abc import Collection, Iterator

from agentwatch.core.layout import RUN_PYTHON
from agentwatch.core.paths import ancestors, beneath
from agentwatch.policy import pitfalls
from agentwatch.policy.binding import oversize
from agentwatch.policy.binding.alert_rules import bind_alerts
from agentwatch.policy.binding.egress import rules as egress
from agentwatch.policy.binding.gate import rules as gate_rules
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.binding.places import Place, Places
from agentwatch.policy.binding.temporary_folders import temporary_folders
from agentwatch.policy.binding.undo_places import bind_undo
from agentwatch.policy.bound import (
    APPROVAL_TIMEOUT,
    GUARD,
    ArgumentRule,
    Bound,
    BoundCheck,
    BoundScope,
    BoundSecret,
    BoundTool,
    FileRule,
    NetworkRule,
)
from agentwatch.policy.language import models
from agentwatch.policy.language.load import Document
from agentwatch.policy.matching import patterns, targets
from agentwatch.policy.matching.index import path_matcher
from agentwatch.policy.mistakes import PolicyError, quote

AnyRule = models.PathRule | models.ProgramRule | models.TargetRule

_Arguments = tuple[tuple[str, ...], ...] | None

_REFINEMENTS = {"except_", "args", "names_only", "files_only"}
_LOADERS = ("/lib64/ld-*.so*", "/lib/ld-*.so*")


def bind(document: Document, machine: Machine) -> Bound:
    bound = _bind(document, machine, ())
    shared = [folder for folder in bound.private if _is_wanted(bound, folder)]
    return _bind(document, machine, shared) if shared else bound


def _is_wanted(bound: Bound, folder: str) -> bool:
    """Whether the run needs the machine's own folder, as when it is granted a tmux server."""
    return beneath(bound.cwd, folder) or any(
        any(beneath(root, folder) for root in rule.roots)
        or (
            rule.verb == "connect"
            and path_matcher(rule.patterns, rule.excepts).matches(folder + "/default")
        )
        for rule in bound.file_grants()
        if not rule.rule.startswith(models.BUILTIN)
    )


def _bind(document: Document, machine: Machine, shared: Collection[str]) -> Bound:
    policy, binder = document.policy, _Binder(machine, list(document.warnings), shared)
    oversize.refuse(policy, binder.places)
    binder.secrets = egress.bind_secrets(policy.secrets, binder.places, machine.origins)
    resolve = binder.places.disk.resolve
    guarded = [*document.files, *machine.installation, RUN_PYTHON, "/sys", "/proc/sys"]
    everywhere = binder.scope(policy.everywhere)
    spared = _spared_by_guards(machine)
    guards = [binder.guard("write", path)._replace(excepts=spared) for path in guarded]
    if machine.state_dir:
        guards.append(binder.guard("read", machine.state_dir))
    loaders = {resolve(path) for pattern in _LOADERS for path in glob.glob(pattern)}
    isolate = policy.every_tool.isolate or "auto"
    bound = Bound(
        name=document.name,
        sha256=document.sha256,
        cwd=binder.places.disk.cwd,
        home=machine.home,
        mode=str(policy.mode),
        on_forbidden=str(policy.on_forbidden),
        on_ungranted=str(policy.on_ungranted),
        ask_timeout=policy.ask_timeout or APPROVAL_TIMEOUT,
        unknown_tools=str(policy.unknown_tools),
        redact=tuple(policy.redact),
        temporary=temporary_folders(machine, binder.places.disk),
        everywhere=everywhere._replace(files=(*everywhere.files, *guards)),
        orchestrator=binder.scope(policy.orchestrator),
        every_tool=binder.scope(policy.every_tool),
        tools={name: binder.tool(tool, isolate, policy) for name, tool in policy.tools.items()},
        isolate=isolate,
        guarded=tuple(dict.fromkeys(map(resolve, guarded))),
        loaders=tuple(sorted(loaders)),
        folders=tuple(dict.fromkeys(binder.folders)),
        private=(private := tuple(dict.fromkeys(binder.private))),
        undo=bind_undo(
            policy.undo, machine, binder.places, private, (*document.bases, document.name)
        ),
        alerts=bind_alerts(policy.alerts, binder.places),
        secrets=tuple(filter(None, binder.secrets.values())),
        rego=tuple(gate_rules.bind_rego(policy.rego)),
        result_size=gate_rules.result_size(policy.store_results),
        warnings=list(dict.fromkeys(binder.warnings)),
        machine={key: value for key, value in machine.to_json().items() if key != "command"},
    )
    bound.warnings.extend(pitfalls.find(document, bound))
    return bound


def _spared_by_guards(machine: Machine) -> tuple[str, ...]:
    """A service may manage its own cgroup, and its Python may try to cache the read-only shim."""
    if not machine.is_attached:
        return ()
    own = [patterns.join(machine.cgroup, "**")] if machine.cgroup else []
    return (*own, patterns.join(RUN_PYTHON, "**/__pycache__/**"))


def _text(rule: AnyRule) -> str:
    return str(getattr(rule, rule.shorthand))


def _rules(rules: models.Rules) -> Iterator[tuple[str, AnyRule]]:
    return ((verb, rule) for verb in models.VERBS for rule in getattr(rules, verb))


class _Binder:
    def __init__(self, machine: Machine, warnings: list[str], shared: Collection[str]) -> None:
        self.private: list[str] = []
        self.secrets: dict[str, BoundSecret | None] = {}
        self._shared = shared
        self.warnings = warnings
        self.folders: list[str] = []
        self.places = Places(machine, warnings)
        self._uid = machine.uid

    def guard(self, verb: str, path: str) -> FileRule:
        (place,) = self.places.of(patterns.escape(os.path.abspath(path)), GUARD, narrowing=True)
        return FileRule(GUARD, verb, True, path, tuple(place.patterns), (place.root,))

    def tool(self, tool: models.Tool, isolate: str, policy: models.PolicyFile) -> BoundTool:
        roles = None
        if tool.roles is not None:
            roles = {
                name.strip(): self._gated(self.scope(role, True), [tool, role])
                for name, role in tool.roles.items()
            }
        scope = self.scope(tool, True)
        return BoundTool(
            scope if roles else self._gated(scope, [tool]),
            roles,
            tuple(tool.taints),
            tuple(tool.refuses),
            tool.isolate or isolate,
            bool(tool.background),
            tool.sha256,
            gate_rules.result_size(tool.store_results, policy.store_results),
        )

    def scope(self, scope: models.Scope, has_arguments: bool = False) -> BoundScope:
        files: list[FileRule] = []
        network: list[NetworkRule] = []
        for forbid, rules in ((False, scope.allow), (True, scope.forbid)):
            for verb, rule in _rules(rules):
                text, liftable = _text(rule), forbid and rule.can_be_lifted()
                if models.PLACEHOLDER.fullmatch(text):
                    if forbid or not has_arguments or rule.model_fields_set & _REFINEMENTS:
                        raise PolicyError(
                            f"{rule.where}: {quote(text)} can only stand by itself under the"
                            " `allow` of a tool or role"
                        )
                elif text.startswith("unix:@"):
                    files.append(
                        FileRule(rule.where, verb, forbid, text, (text[5:],), liftable=liftable)
                    )
                elif isinstance(rule, models.TargetRule) and not text.startswith("unix:"):
                    network.append(NetworkRule(rule.where, verb, forbid, text, liftable))
                else:
                    files += (
                        r._replace(liftable=liftable) for r in self._files(rule, verb, forbid)
                    )
        drop_env = tuple(getattr(scope, "drop_env", ()))
        http, secrets = egress.http_rules(scope), egress.secret_rules(scope, self.secrets)
        network += egress.connections(http)
        bound = BoundScope(
            scope.where, tuple(files), tuple(network), drop_env, http=http, secrets=secrets
        )
        if not any(_rules(scope.lift)):
            return bound
        lifted = self.scope(models.Scope().model_copy(update={"allow": scope.lift}))
        return bound._replace(
            lifted_files=tuple(map(_without_parents, lifted.files)), lifted_network=lifted.network
        )

    def _files(self, rule: AnyRule, verb: str, forbid: bool) -> Iterator[FileRule]:
        text, where, program = _text(rule), rule.where, verb == "exec"
        args, missing = getattr(rule, "args", None), getattr(rule, "missing", None)
        children = bool(getattr(rule, "children", None))
        if forbid and children:
            raise PolicyError(f"{where}: `children` has no meaning under `forbid`")
        if missing == "create" and (forbid or verb != "write"):
            raise PolicyError(f"{where}: `missing: create` is only for a `write` grant")
        only = "files" if getattr(rule, "files_only", False) else ""
        if only and not forbid:
            raise PolicyError(f"{where}: `files_only` is only for a rule under `forbid`")
        warned = len(self.warnings)
        path = text[5:] if isinstance(rule, models.TargetRule) else text
        places = self.places.of(path, where, narrowing=forbid, program=program)
        if getattr(rule, "names_only", False):
            if forbid or verb != "read" or patterns.split(text)[1]:
                raise PolicyError(f"{where}: `names_only` is for a `read` grant with no wildcard")
            for place in places:
                place.patterns = [each.removesuffix("/**") or "/" for each in place.patterns]
                place.listing = True
        excepts = tuple(
            pattern
            for other in getattr(rule, "except_", ())
            for place in self.places.of(other, where, narrowing=not forbid, program=program)
            for pattern in place.patterns
        )
        places = [p for p in places if not (p.found.private and p.root in self._shared)]
        self.private += (place.root for place in places if place.found.private and not forbid)
        writes = verb == "write" and not forbid
        if missing:
            del self.warnings[warned:]
            places = [p for p in places if p.exists() or (missing == "create" and self._create(p))]
        elif writes:
            places += [parent for place in places for parent in _missing_parents(place)]
        for place in places if not forbid else ():
            lacking = writes and not place.exists() and place.root not in self.folders
            if place.found.held or (place.found.tight and lacking):
                place.root = ""
        if children and places:
            # Its children may be scripts, which their interpreters have to read.
            folders = self.places.program_folders()
            trees = tuple(patterns.join(folder, "**") for folder in folders)
            yield FileRule(where, "read", False, text, trees, folders)
        groups: dict[tuple[_Arguments, bool, str, tuple[str, ...]], list[Place]] = {}
        for place in places:
            own = place.args if args is None else tuple(map(tuple, args))
            kind = "folders" if writes and place.found.folder else only
            kind = "files" if forbid and place.found.files else kind
            key = own if program else None, place.listing, kind, excepts + place.found.excepts
            groups.setdefault(key, []).append(place)
        for (own, listing, only, excepts), group in groups.items():
            bound = tuple(dict.fromkeys(name for place in group for name in place.patterns))
            roots = tuple(dict.fromkeys(place.root for place in group if place.root))
            yield FileRule(
                where, verb, forbid, text, bound, roots, excepts, own, children, listing, only=only
            )

    def _create(self, place: Place) -> bool:
        """Plan to make a missing folder, if the agent's user may. False if not."""
        parent = os.path.dirname(place.root)
        while not os.path.exists(parent):
            parent = os.path.dirname(parent)
        if parent == "/" or self._uid not in (0, os.stat(parent).st_uid):
            return False
        self.folders.append(place.root)
        return True

    def _gated(self, scope: BoundScope, layers: list[models.Role]) -> BoundScope:
        """The scope with all that the gate needs, from the tool and the role together."""
        grants = [
            (verb, rule.where, found[1], bool(found[2]))
            for layer in layers
            for verb, rule in _rules(layer.allow)
            if (found := models.PLACEHOLDER.fullmatch(_text(rule)))
        ]
        given = [(n, c) for layer in layers for n, checks in layer.args.items() for c in checks]
        urls = {name: where for verb, where, name, _ in grants if verb in ("connect", "listen")}
        paths = {name: where for verb, where, name, _ in grants if verb in models.VERBS[:3]}
        checks, roots = [], {}
        for name, check in given:
            bound, places = self._check(name, check, name in paths, name in urls)
            checks.append(bound)
            if bound.paths is not None:
                roots[name] = tuple(dict.fromkeys(place.root for place in places))
        for name, where in paths.items():
            if name in urls:
                raise PolicyError(f"{where}: `{{{name}}}` is granted as both a path and a URL")
            if name not in roots:
                raise PolicyError(
                    f"{where}: `{{{name}}}` could name any file; bound it with"
                    f" `args: {{{name}: {{within: ./folder}}}}` or `allowed_values`"
                )
        for name, where in urls.items():
            limits = {check.within for check in checks if check.argument == name and check.url}
            if len(limits) > 1:
                raise PolicyError(f"{where}: the URL `{name}` has several `within`; keep one")
            if not limits:
                checks.append(BoundCheck(where, name, within=("public",), url=True))
        timeouts = [layer.approval.timeout for layer in layers if layer.approval]
        return scope._replace(
            arguments=tuple(ArgumentRule(w, v, n, t, roots.get(n, ())) for v, w, n, t in grants),
            checks=tuple(checks),
            when=tuple((when.where, when.expression) for layer in layers for when in layer.when),
            approval=min(timeouts, default=None),
            approval_when=gate_rules.approval_conditions(layers),
            log=any(layer.log for layer in layers),
        )

    def _check(
        self, name: str, check: models.Check, path: bool, url: bool
    ) -> tuple[BoundCheck, list[Place]]:
        within = check.within
        if within is None and path and check.allowed_values is not None:
            # A listed name must still lead where it did at the start, not through a new symlink.
            within = [_as_rule(str(value)) for value in check.allowed_values]
        places: list[Place] = []
        url = within is not None and not path and (url or all(map(self._is_target, within)))
        for text in within or ():
            if not url:
                places += self.places.of(text, check.where, narrowing=False)
                continue
            try:
                targets.parse(text)
            except ValueError as error:
                raise PolicyError(f"{check.where}: within: {error}") from None
        paths = tuple(pattern for place in places for pattern in place.patterns)
        return BoundCheck(
            check.where,
            name,
            check.required,
            check.otherwise == "constrain",
            check.max_length,
            check.min,
            check.max,
            check.pattern,
            check.allowed_values,
            None if within is None else tuple(within),
            None if within is None or url else paths,
            url,
        ), places

    def _is_target(self, text: str) -> bool:
        """For an argument that no grant uses. A lone word, such as `docs`, is a folder."""
        try:
            found = targets.parse(text)[0]
        except ValueError:
            return False
        word = found.host not in (None, "localhost") and "." not in text and ":" not in text
        return not word and not os.path.isdir(os.path.join(self.places.disk.cwd, text))


def _missing_parents(place: Place) -> Iterator[Place]:
    """To create a granted folder, the agent has to create those above it."""
    if place.found.tight or place.found.private:
        return
    parent = os.path.dirname(place.root)
    while not place.exists() and not os.path.lexists(parent):
        yield Place([patterns.escape(parent)])
        parent = os.path.dirname(parent)


def _without_parents(lift: FileRule) -> FileRule:
    """A folder full of anything could be renamed to a missing parent, so that stays forbidden."""
    above = {patterns.escape(folder) for root in lift.roots for folder in ancestors(root)}
    return lift._replace(patterns=tuple(each for each in lift.patterns if each not in above))


def _as_rule(value: str) -> str:
    """An argument's value has no wildcards, but `~` is home to the gate as well."""
    return "~/" + patterns.spell(value[2:]) if value.startswith("~/") else patterns.spell(value)
