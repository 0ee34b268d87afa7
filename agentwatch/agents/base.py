"""What every coding agent has: a start, hooks, tools and a shell."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import RUN_AGENTS
from agentwatch.policy.compile.confinement import SandboxLimits

Json = dict[str, Any]
Moment = Literal["start", "before", "after", "failed", "idle"]

# An agent runs the tool when its hook times out, and a call may wait 7 days for a person.
HOOK_SECONDS = 8 * 86400
# Gemini CLI lets a variable through to its shell for certain only if its name starts so.
NOTES = "GEMINI_CLI_AGENTWATCH_NOTES"

_PATH_ARGUMENT = re.compile(r"(?i)path|file|^(source|destination|dir\w*)$")
_PATH = re.compile(r"[^\0\n]{1,1024}")
_CHANGING = re.compile(r"(?i)write|edit|create|move|delete|append|replace|save")
_MAX_GUESSES = 64


class Surroundings(NamedTuple):
    """Where an agent starts. `read` gives a file's text with the agent's rights, or nothing."""

    cwd: str
    env: Mapping[str, str]
    read: Callable[[str], str]

    @property
    def home(self) -> str:
        return self.env.get("HOME", "/")

    def is_set(self, name: str) -> bool:
        return self.env.get(name, "").lower() in ("1", "true", "yes", "on")


class WiringNotes(NamedTuple):
    """What was found at an agent's start. It travels in the agent's environment."""

    keys: Sequence[str] = ()  # more variables that commands do not get
    restore: Mapping[str, str | None] = {}  # variables as they were before the wiring
    shell: str = ""  # the user's own
    limits: SandboxLimits | None = None  # of the sandbox that was turned off
    unlimited: Sequence[str] = ()  # patterns of the commands that it leaves out
    may_leave: bool = False  # the model may ask to run a command outside it
    auto_allowed: bool = False  # commands inside it need no permission

    def text(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def of(cls, env: Mapping[str, str]) -> "WiringNotes":
        notes = cls(**json.loads(env.get(NOTES, "{}")))
        return notes._replace(limits=notes.limits and SandboxLimits.from_json(notes.limits))


class Launch(NamedTuple):
    args: list[str]  # after the program's name
    env: dict[str, str]  # to add
    files: Mapping[str, str] = {}  # for the agent's folder in the run
    warnings: Sequence[str] = ()
    keys: Sequence[str] = ()  # more variables that hold its model's key
    model_urls: Sequence[str] = ()  # from its settings
    key_endings: Sequence[str] = ()  # by which its settings know keys


class HookEvent(NamedTuple):
    moment: Moment
    thread: str  # the conversation, or one subagent's part of it
    tool: str = ""
    id: str | None = None
    role: str | None = None
    args: Json = {}  # noqa: RUF012
    cwd: str = ""
    result: object = None
    session: str | None = None


class Reach(NamedTuple):
    """What a call's arguments name. Paths are as the model wrote them."""

    reads: Sequence[str] = ()
    writes: Sequence[str] = ()
    urls: Sequence[str] = ()
    unknown: bool = False  # it may change files that it does not name
    # Of an unknown tool: what look like paths. Only a forbid counts against these.
    guesses: Sequence[tuple[Literal["read", "write"], str]] = ()


class ShellStart(NamedTuple):
    """What is to run where the agent has started the link."""

    program: str
    argv: Sequence[str]
    command: str | None  # as the model wrote it; None for the agent's own work, such as a hook
    id: str | None = None
    limits: SandboxLimits | None = None
    helps: bool = False  # it does the work of a tool that is no shell
    by_user: bool = False  # so no hook need have told of it
    cwd: str | None = None


class CodingAgent:
    name: ClassVar[str]  # also of its built-in policy
    title: ClassVar[str]
    program: ClassVar[str]
    keys: ClassVar[tuple[str, ...]]  # patterns of the variables that hold its model's key
    shell_tools: ClassVar[tuple[str, ...]]
    stand_ins: ClassVar[tuple[str, ...]] = ()  # programs in whose place it finds the link on PATH
    moments: ClassVar[dict[str, Moment]]  # by the name of a hook's event
    why_no_hooks: ClassVar[str]
    sandboxes_all_tools: ClassVar[bool] = False  # and not only its shell
    # By tool: the arguments that name what it reads, and what it writes.
    reads: ClassVar[dict[str, tuple[str, ...]]] = {}
    writes: ClassVar[dict[str, tuple[str, ...]]] = {}
    searches: ClassVar[tuple[str, ...]] = ()  # tools that read the working folder if none is named

    def path(self, name: str) -> str:
        return f"{RUN_AGENTS}/{self.name}/{name}"

    def hook_command(self, event: str) -> str:
        """A `gate` that fails blocks the tool. A `note` that did would keep a turn from ending."""
        return self.path("gate" if self.moments[event] == "before" else "note")

    def hook(self, event: str) -> Json:
        """As Claude Code and Codex take it. By default they run the tool of a killed hook."""
        hook = {"type": "command", "command": self.hook_command(event), "timeout": HOOK_SECONDS}
        return hook | {"onFailure": "block"} if self.moments[event] == "before" else hook

    def launch(self, args: Sequence[str], around: Surroundings) -> Launch:
        """Raises AgentwatchError if it would start unwired."""
        raise NotImplementedError

    def shell_start(self, name: str, argv: Sequence[str], env: Mapping[str, str]) -> ShellStart:
        """`name` is the one under which the link was started."""
        raise NotImplementedError

    def event(self, payload: Json) -> HookEvent:
        moment = self.moments.get(str(payload.get("hook_event_name")))
        if moment is None:
            raise AgentwatchError("`hook_event_name` names no event that agentwatch has hooked")
        thread = f"{payload.get('session_id')}/{payload.get('agent_id')}"
        if moment in ("start", "idle"):
            return HookEvent(moment, thread)
        tool, given = text_of(payload, "tool_name"), payload.get("tool_input")
        if not tool:
            raise AgentwatchError("`tool_name` is missing, empty or not a string")
        return HookEvent(
            moment,
            thread,
            tool,
            text_of(payload, "tool_use_id"),
            text_of(payload, "agent_type"),
            given if isinstance(given, dict) else {"input": given},
            text_of(payload, "cwd") or "",
            payload.get("tool_response", payload.get("error")),
            text_of(payload, "root_session_id") or text_of(payload, "session_id"),
        )

    def is_shell(self, event: HookEvent) -> bool:
        return event.tool in self.shell_tools and "command" in event.args

    def reach(self, event: HookEvent) -> Reach:
        def named(table: dict[str, tuple[str, ...]]) -> list[str]:
            return list(filter(None, (text_of(event.args, k) for k in table.get(event.tool, ()))))

        reads = named(self.reads) or (["."] if event.tool in self.searches else [])
        return (
            _of_unknown(event) if self.is_foreign(event.tool) else Reach(reads, named(self.writes))
        )

    def is_foreign(self, tool: str) -> bool:
        """Whether the tool may change files that we cannot tell from its arguments."""
        return tool.startswith("mcp_")

    def limits(self, notes: WiringNotes, args: Json) -> SandboxLimits | None:
        """Those of a shell command with these arguments."""
        return notes.limits

    def before_shell(self, payload: Json, notes: WiringNotes) -> Json | None:
        """The hook's output for a shell command."""
        return None

    def has_run(self, event: HookEvent) -> bool:
        """Whether a shell must have started, by the time of this report of its command."""
        return event.moment == "after"

    def told(self, event: HookEvent, text: str, withheld: bool) -> Json | None:
        """The hook's output that adds a text to a result, or puts it in the result's place."""
        if withheld:
            return {"decision": "block", "reason": text}
        name = next(name for name, moment in self.moments.items() if moment == event.moment)
        return {"hookSpecificOutput": {"hookEventName": name, "additionalContext": text}}

    def unwired(self, cause: str, remedy: str = "Leave that out") -> AgentwatchError:
        return AgentwatchError(
            f"{cause} keeps {self.title} from telling agentwatch of its tool calls. {remedy}, "
            "or pass `--agent none` to run it with no calls"
        )


def _of_unknown(event: HookEvent) -> Reach:
    given = (value for key, value in event.args.items() if _PATH_ARGUMENT.search(key))
    found = (each for value in given for each in (value if isinstance(value, list) else [value]))
    paths = [each for each in found if isinstance(each, str) and _PATH.fullmatch(each)]
    verb: Literal["read", "write"] = "write" if _CHANGING.search(event.tool) else "read"
    return Reach(unknown=True, guesses=[(verb, path) for path in paths[:_MAX_GUESSES]])


def text_of(fields: Mapping[str, Any], key: str) -> str | None:
    value = fields.get(key)
    return value if isinstance(value, str) and value else None
