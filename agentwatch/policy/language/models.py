"""The policy language. A setting that a file leaves out is None, so that a base's can apply."""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

import math
import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from agentwatch.policy.bound import APPROVAL_TIMEOUT
from agentwatch.policy.language.fields import (
    Arguments,
    Many,
    Misplaced,
    Model,
    Name,
    Word,
    as_bytes,
    as_list,
    as_seconds,
    as_table,
    fold,
    placed,
)
from agentwatch.policy.language.yaml_reader import typed
from agentwatch.policy.matching import expressions, patterns, targets, urls
from agentwatch.policy.mistakes import quote, suggest
from agentwatch.records.call import SIGNAL_KINDS

BUILTIN = "builtin:"
VERBS = ("exec", "read", "write", "connect", "listen")
WATCHED = (*VERBS, "delete", "send", "run_download", "signal")  # the verbs of an alert's steps
PLACEHOLDER = re.compile(r"\{([^{}/]+)\}(/\*\*)?")
URL_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}", re.ASCII)

MAX_RESULT = 32 << 10

_YES, _NO = ("true", "yes", "on"), ("false", "no", "off")
_FRAMING = ("host", "connection", "content-length", "transfer-encoding", "upgrade", "te")

Response = Literal["deny", "kill", "kill_call", "kill_run"]


def _path(text: str) -> str:
    if not text.strip():
        raise ValueError("the path is empty; the working folder is `.`")
    if text[0] in "\u201c\u201d\u2018\u2019":
        raise ValueError(f"{quote(text)} has typographic quotes; type plain ones")
    if not PLACEHOLDER.fullmatch(text) and re.search(r"(?<![\\$])\{[^/]*\}", text):
        raise ValueError(
            f"{quote(text)}: an argument stands alone, as `{{name}}` or `{{name}}/**`, and braces"
            " list no alternatives; write `\\{` for a brace in a name"
        )
    if ".." in patterns.split(patterns.check(text))[1].split("/"):
        raise ValueError(f"{quote(text)} has `..` after a wildcard, which no resolved path has")
    return text


def _target(text: str) -> str:
    if text[:5].lower() == "unix:":
        if PLACEHOLDER.fullmatch(text[5:]):
            raise ValueError("an argument cannot name a Unix socket; grant its folder")
        return "unix:" + _path(text[5:])
    placeholder = PLACEHOLDER.fullmatch(text)
    if not placeholder or placeholder[2]:
        targets.parse(text)
    return text


def _request(text: str) -> str:
    urls.of_rule(text)
    return text


def _origin(text: str) -> str:
    if not URL_VARIABLE.fullmatch(text):
        urls.of_send_to(text)
    return text


def _variable(text: str) -> str:
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", text):
        raise ValueError("a secret is named as its variable is, with letters, digits and `_`")
    return text


def _header(text: str) -> str:
    if not urls.TOKEN.fullmatch(text):
        raise ValueError("give the header's name alone, as X-Api-Key")
    if text.lower() in _FRAMING:
        raise ValueError(f"{quote(text)} routes or frames a request, and cannot carry a secret")
    return text


def _parameter(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.~$\[\]-]+", text):
        raise ValueError("give the parameter's name alone, as `key`")
    return text


def _one_file(text: str) -> str:
    if PLACEHOLDER.fullmatch(text) or patterns.split(text)[1]:
        raise ValueError(f"{quote(text)}: name one file, with no wildcard or argument")
    return text


def _secrets(value: Any) -> Any:
    if value is not None and not isinstance(value, dict):
        raise ValueError('give each secret a name, as `TOKEN: {send_to: ["https://example.com"]}`')
    return as_table(value)


def _declared(value: Any) -> Any:
    if isinstance(value, str | bool) and fold(str(value)) in _NO:
        return Secret.model_construct(where=getattr(value, "where", ""), enabled=False)
    if not isinstance(value, dict | Secret):  # it may be the value itself, so it is not quoted
        raise ValueError(
            'write {send_to: ["https://example.com"]}; the value comes from the environment or'
            " a `file`"
        )
    return value


def _regex(text: str) -> str:
    expressions.regex(text)
    return text


def _secret(text: str) -> str:
    if expressions.regex(text).fullmatch(b""):
        raise ValueError(f"{quote(text)} matches empty text; use `+` or a count in place of `*`")
    return text


def _condition(text: str) -> str:
    expressions.condition(text)
    return text


def _alternatives(value: Any) -> Any:
    if isinstance(value, list) and value and all(isinstance(item, list) for item in value):
        return value
    raise ValueError(
        'give a list of argument lists, as [[status], [log, "**"]]; [[]] is no arguments'
    )


def _roles(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    names = as_list(value)
    if not all(isinstance(name, str) for name in names):
        raise ValueError("give a list of names, or a mapping from each name to what it gets")
    return dict.fromkeys(names)


def _approval(value: Any) -> Any:
    word = value if isinstance(value, dict) else fold(str(value))
    if not isinstance(value, dict | Approval) and word not in (*_YES, *_NO):
        raise ValueError(
            "write true, false, a time-out such as {timeout: 10m}, or {when: CONDITION}"
        )
    if word in _YES:
        return {}
    return None if word in _NO else value


def _switch(value: Any, settings: "type[Undo | StoredResults]", example: str) -> Any:
    """False for a no. For a yes, the settings' defaults."""
    word = "" if isinstance(value, dict | settings) else fold(str(value))
    if word in _NO:
        return False
    if word and word not in _YES:
        raise ValueError(f"write true, false, or {example}")
    return settings.model_validate({} if word else value)


def _undo(value: Any) -> Any:
    return _switch(value, Undo, "settings such as {max_size: 2GiB, keep_for: 7d}")


def _results(value: Any) -> Any:
    return _switch(value, StoredResults, "a limit such as {max_size: 16KiB}")


def _result_size(size: int) -> int:
    if not 0 < size <= MAX_RESULT:
        raise ValueError(f"give a size of at most {MAX_RESULT >> 10}KiB, and above 0")
    return size


def _rego(value: Any) -> Any:
    if not isinstance(value, dict | Rego):
        raise ValueError("write {file: gate.rego}, or {url: http://127.0.0.1:8181}")
    return value


def _server(text: str) -> str:
    url = urlsplit(text)
    if "@" in url.netloc:  # so it is not quoted
        raise ValueError("a URL with a password would be stored with each run; leave it out")
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or " " in text:
        raise ValueError(f"{quote(text)} is no URL of a server, such as http://127.0.0.1:8181")
    return text


def _skipped(text: str) -> str:
    if PLACEHOLDER.fullmatch(text):
        raise ValueError(f"{quote(text)}: an argument cannot name what undo skips")
    return text


def _watched(text: str) -> str:
    if PLACEHOLDER.fullmatch(text):
        raise ValueError(f"{quote(text)}: an argument cannot name what an alert watches")
    return text


def _signal(text: str) -> str:
    if text not in SIGNAL_KINDS:
        raise ValueError(f"{quote(text)} is no signal; {suggest(text, SIGNAL_KINDS)}")
    return text


def _program_name(text: str) -> str:
    if "/" in text:
        raise ValueError(f"{quote(text)} is a path; give the program's name alone")
    return patterns.check(text)


def _alerts(value: Any) -> Any:
    if value is not None and not isinstance(value, dict):
        raise ValueError(
            "give each alert a name, as `NAME: {then: {exec: [nc]}}`;"
            " `NAME: false` turns a built-in one off"
        )
    return as_table(value)


def _alert(value: Any) -> Any:
    if isinstance(value, dict | Alert):
        return value
    if fold(str(value)) not in _NO:
        raise ValueError("write a rule such as {then: {exec: [nc]}}, or false")
    return Alert.model_construct(where=getattr(value, "where", ""), enabled=False)


def _number(value: Any) -> Any:
    value = typed(value)
    try:
        value = float(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError(f"expected a number, found {quote(value)}") from None
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < math.inf:
        raise ValueError(f"expected a finite number, found {quote(value)}")
    return int(value) if value == int(value) else value


def _values(value: Any) -> Any:
    """An unquoted `1.10` or `True` stands for that text too, as `1` and `true` do to the gate."""
    written = as_list(value)
    values = typed(written)
    for text, read in zip(written, list(values), strict=True):
        respelt = (
            isinstance(text, str) and type(read) in (bool, float) and text != str(read).lower()
        )
        if respelt and not re.search("[eE][-+]?[0-9]", text) and text not in values:
            values.append(str(text))
    return values


def _version(value: Any) -> Any:
    if value is None:
        raise ValueError("it has no value; write `version: 1`")
    if str(value) not in ("1", "1.0"):
        raise ValueError(f"version {quote(value)} is not known; this agentwatch reads version 1")
    return 1


Path = Annotated[str, AfterValidator(_path)]
Expression = Annotated[str, Field(max_length=expressions.MAX_LENGTH)]
Timeout = Annotated[float, BeforeValidator(as_seconds), Field(gt=0, le=7 * 86400)]
Number = Annotated[int | float, BeforeValidator(_number)]
Alternatives = list[list[Annotated[str, AfterValidator(patterns.check)]]]


class Rule(Model):
    liftable: bool | None = None

    def can_be_lifted(self) -> bool:
        return self.where.startswith(BUILTIN) if self.liftable is None else self.liftable


class PathRule(Rule):
    shorthand: ClassVar[str] = "path"

    path: Path
    except_: Many[Path] = Field(default=[], alias="except")
    missing: Word[Literal["skip", "create"]] | None = None
    names_only: bool = False
    files_only: bool = False


class ProgramRule(Rule):
    shorthand: ClassVar[str] = "program"

    program: Path
    except_: Many[Path] = Field(default=[], alias="except")
    args: Annotated[Alternatives | None, BeforeValidator(_alternatives)] = None
    children: Word[Literal["any"]] | None = None
    missing: Word[Literal["skip"]] | None = None


class TargetRule(Rule):
    shorthand: ClassVar[str] = "target"

    target: Annotated[str, AfterValidator(_target)]


class RequestRule(Model):
    shorthand: ClassVar[str] = "request"

    request: Annotated[str, AfterValidator(_request)]


class SecretName(Model):
    shorthand: ClassVar[str] = "name"

    name: Annotated[Name, AfterValidator(_variable)]


class Secret(Model):
    """Under the name of a base's secret, it may hold only what is to differ."""

    send_to: Many[Annotated[str, AfterValidator(_origin)]] = []
    header: Annotated[Name, AfterValidator(_header)] | None = None
    query: Annotated[Name, AfterValidator(_parameter)] | None = None
    file: Annotated[Path, AfterValidator(_one_file)] | None = None
    optional: bool | None = None
    enabled: bool | None = None

    @model_validator(mode="after")
    def _coherent(self) -> "Secret":
        if self.header and self.query:
            raise ValueError("a secret goes in one place; keep `header` or `query`")
        return self


class Rules(Model):
    exec: Many[ProgramRule] = []
    read: Many[PathRule] = []
    write: Many[PathRule] = []
    connect: Many[TargetRule] = []
    listen: Many[TargetRule] = []
    http: Many[RequestRule] = []
    secrets: Many[SecretName] = []

    def each(self) -> Iterator[tuple[str, PathRule | ProgramRule | TargetRule]]:
        return ((verb, rule) for verb in VERBS for rule in getattr(self, verb))


class Check(Model):
    """What one argument must be."""

    max_length: Annotated[int, Field(ge=0)] | None = None
    min: Number | None = None
    max: Number | None = None
    pattern: Annotated[Expression, AfterValidator(_regex)] | None = None
    allowed_values: Annotated[list[Any] | None, BeforeValidator(_values)] = None
    within: Annotated[list[Path] | None, BeforeValidator(as_list)] = None
    otherwise: Word[Literal["block", "constrain"]] = "block"
    required: bool | None = None

    @model_validator(mode="after")
    def _coherent(self) -> "Check":
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"`min` ({self.min}) is above `max` ({self.max})")
        if self.otherwise == "constrain" and (self.min, self.max, self.max_length) == (None,) * 3:
            raise ValueError("`otherwise: constrain` needs `min`, `max` or `max_length` to clamp")
        return self


class Condition(Model):
    shorthand: ClassVar[str] = "expression"

    expression: Annotated[Expression, AfterValidator(_condition)]


class Approval(Model):
    timeout: Timeout = APPROVAL_TIMEOUT
    when: Condition | None = None

    @model_validator(mode="before")
    @classmethod
    def _one_condition(cls, value: Any) -> Any:
        for key, given in value.items() if isinstance(value, dict) else ():
            if fold(key) == "when" and isinstance(given, list):
                raise Misplaced(key, "`when` takes one condition here; join them with && or ||")
        return value


class Rego(Model):
    """Once it is loaded, a file's text stands beside its name."""

    file: Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")] | None = None
    text: str | None = None
    url: Annotated[str, AfterValidator(_server)] | None = None
    timeout: Annotated[float, BeforeValidator(as_seconds), Field(ge=0.01, le=30)] | None = None

    @model_validator(mode="after")
    def _coherent(self) -> "Rego":
        if bool(self.url) == bool(self.file or self.text):
            raise ValueError("give either a `file` or the `url` of an OPA server")
        return self


class StoredResults(Model):
    max_size: Annotated[int, BeforeValidator(as_bytes), AfterValidator(_result_size)] | None = None


ResultSetting = Annotated[StoredResults | Literal[False] | None, BeforeValidator(_results)]


class Scope(Model):
    allow: Rules = Field(default_factory=Rules)
    forbid: Rules = Field(default_factory=Rules)
    lift: Rules = Field(default_factory=Rules)

    @model_validator(mode="after")
    def _coherent(self) -> "Scope":
        for other in (*self.lift.http, *self.lift.secrets):
            raise Misplaced(other, "a forbid of `http` or `secrets` cannot be lifted")
        for _, rule in (*self.allow.each(), *self.lift.each()):
            if rule.liftable is not None:
                raise Misplaced(rule, "`liftable` is for a rule under `forbid`")
        for _, rule in self.lift.each():
            if PLACEHOLDER.fullmatch(getattr(rule, rule.shorthand)):
                raise Misplaced(rule, "an argument cannot be lifted; name the path or host")
            for key in ("except_", "args", "children"):
                if key in rule.model_fields_set:
                    raise Misplaced(rule, f"a `lift` takes no `{key.strip('_')}`")
            if getattr(rule, "missing", None) == "create":
                raise Misplaced(rule, "a `lift` creates nothing; put `missing: create` on a grant")
        return self


class CallScope(Scope):
    drop_env: Many[Name] = []


Isolation = Word[Literal["none", "thread", "process"]]


class EveryTool(CallScope):
    isolate: Isolation | None = None  # of each tool that has none of its own


class Role(CallScope):
    """What a role gets, and must meet, on top of its tool's."""

    args: Annotated[dict[Name, Many[Check]], BeforeValidator(as_table)] = {}
    when: Many[Condition] = []
    approval: Annotated[Approval | None, BeforeValidator(_approval)] = None
    log: bool = False


class Tool(Role):
    description: str | None = None
    roles: Annotated[dict[Name, Role] | None, BeforeValidator(_roles)] = None
    taints: Many[Name] = []
    refuses: Many[Name] = []
    isolate: Isolation | None = None
    background: bool | None = None
    store_results: ResultSetting = None
    sha256: Word[Annotated[str, Field(pattern="^[0-9a-f]{64}$")]] | None = None


class AllowedTool(Model):
    shorthand: ClassVar[str] = "name"

    name: Name
    description: str | None = None
    parameters: Annotated[dict[Name, Many[Check]], BeforeValidator(as_table)] = {}


class RolePolicy(Model):
    """One entry of a role-first file."""

    role: Name
    description: str | None = None
    allowed_tools: Many[AllowedTool] = []
    can_read_secrets: bool = True
    can_access_payment_apis: bool = True


class EarlierCalls(Model):
    """An entry of a session's history."""

    shorthand: ClassVar[str] = "tool"
    restricts: ClassVar[bool] = False

    tool: Name
    role: Name | None = None
    decision: Word[Literal["allow", "block", "log", "constrain", "pending"]] = "allow"
    count: Annotated[int, Field(ge=0, lt=1 << 53)] = 1


class Expectation(Model):
    """A case kept with the policy: an action, or with no `op` a call, and its verdict."""

    restricts: ClassVar[bool] = False

    tool: Name | None = None
    role: Name | None = None
    args: Arguments = {}
    op: Word[str] | None = None
    target: str | None = None
    argv: Many[str] = []
    user: Name | None = None
    session: Name | None = None
    history: Many[EarlierCalls] = []
    secret: Name | None = None
    verdict: Word[Literal["allow", "breach", "block", "log", "constrain", "wait"]]


class Undo(Model):
    max_size: Annotated[int, BeforeValidator(as_bytes), Field(gt=0, lt=1 << 63)] | None = None
    keep_for: Annotated[float, BeforeValidator(as_seconds), Field(gt=0, le=1e9)] | None = None
    skip: Many[Annotated[Path, AfterValidator(_skipped)]] = []


WatchedText = Annotated[Path, AfterValidator(_watched)]
WatchedPlace = Annotated[str, AfterValidator(_target), AfterValidator(_watched)]


class WatchedPath(Model):
    shorthand: ClassVar[str] = "path"

    path: WatchedText
    except_: Many[WatchedText] = Field(default=[], alias="except")


class WatchedProgram(Model):
    shorthand: ClassVar[str] = "program"

    program: WatchedText
    except_: Many[WatchedText] = Field(default=[], alias="except")
    args: Annotated[Alternatives | None, BeforeValidator(_alternatives)] = None


class WatchedTarget(Model):
    shorthand: ClassVar[str] = "target"

    target: WatchedPlace
    except_: Many[WatchedPlace] = Field(default=[], alias="except")


class WatchedSignal(Model):
    shorthand: ClassVar[str] = "kind"

    kind: Word[Annotated[str, AfterValidator(_signal)]]
    detail: Annotated[str, AfterValidator(patterns.check)] | None = None


class WatchedStep(Model):
    """An action matches if any of the verbs names it, and the other keys admit who did it."""

    exec: Many[WatchedProgram] = []
    read: Many[WatchedPath] = []
    write: Many[WatchedPath] = []
    delete: Many[WatchedPath] = []
    connect: Many[WatchedTarget] = []
    listen: Many[WatchedTarget] = []
    send: Many[WatchedTarget] = []
    run_download: Many[WatchedTarget] = []
    signal: Many[WatchedSignal] = []
    except_: Many[WatchedText] = Field(default=[], alias="except")
    tools: Many[Name] = []
    by: Many[Annotated[Name, AfterValidator(_program_name)]] = []
    not_by: Many[Annotated[Name, AfterValidator(_program_name)]] = []
    skip_searches: bool = False
    skip_orchestrator: bool = False

    @model_validator(mode="after")
    def _coherent(self) -> "WatchedStep":
        for verb in ("send", "run_download"):
            for rule in getattr(self, verb):
                if rule.target.startswith("unix:"):
                    raise Misplaced(rule, f"`{verb}` is for hosts; a Unix socket takes `connect`")
        for rule in (*self.connect, *self.listen, *self.send, *self.run_download):
            if len({text.startswith("unix:") for text in (rule.target, *rule.except_)}) > 1:
                raise Misplaced(rule, "a Unix socket and a host cannot be each other's exception")
        return self

    def each(self) -> Iterator[tuple[str, Any]]:
        return ((verb, rule) for verb in WATCHED for rule in getattr(self, verb))


class Alert(Model):
    """Under a built-in alert's name, it may hold only what is to differ."""

    description: str | None = None
    enabled: bool | None = None
    severity: Word[Literal["low", "medium", "high"]] | None = None
    after: WatchedStep | None = None
    then: WatchedStep | None = None
    within: Word[Literal["call", "run"]] | None = None


class PolicyFile(Model):
    version: Annotated[Literal[1], BeforeValidator(_version)] = 1
    description: str | None = None
    extends: Many[Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]] = []
    mode: Word[Literal["audit", "enforce"]] | None = None
    on_forbidden: Word[Response] | None = None
    on_ungranted: Word[Literal["ask", Response]] | None = None
    ask_timeout: Timeout | None = None
    unknown_tools: Word[Literal["allow", "block"]] | None = None
    redact: Many[Annotated[Expression, AfterValidator(_secret)]] = []
    undo: Annotated[Undo | Literal[False] | None, BeforeValidator(_undo)] = None
    store_results: ResultSetting = None
    rego: Many[Annotated[Rego, BeforeValidator(_rego)]] = []
    secrets: Annotated[
        dict[
            Annotated[Name, AfterValidator(_variable)],
            Annotated[Secret, BeforeValidator(_declared)],
        ],
        BeforeValidator(placed),
        BeforeValidator(_secrets),
    ] = {}
    everywhere: Scope = Field(default_factory=Scope)
    orchestrator: Scope = Field(default_factory=Scope)
    every_tool: EveryTool = Field(default_factory=EveryTool)
    tools: Annotated[dict[Name, Tool], BeforeValidator(placed), BeforeValidator(as_table)] = {}
    alerts: Annotated[
        dict[Name, Annotated[Alert, BeforeValidator(_alert)]],
        BeforeValidator(placed),
        BeforeValidator(_alerts),
    ] = {}
    policies: Annotated[list[RolePolicy] | None, BeforeValidator(as_list)] = None
    expect: Many[Expectation] = []

    def scopes(self) -> Iterator[Scope]:
        yield from (self.everywhere, self.orchestrator, self.every_tool)
        for tool in self.tools.values():
            yield from (tool, *(tool.roles or {}).values())
