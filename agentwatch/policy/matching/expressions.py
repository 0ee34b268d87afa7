"""The two borrowed languages: RE2 for patterns on text, CEL for `when`. Both load on first use."""

import re
from functools import cache, lru_cache
from typing import Any

MAX_LENGTH = 4096
VARIABLES = "tool, role, args, user, session and history"


@lru_cache(maxsize=1024)
def regex(pattern: str, groups: bool = False) -> Any:
    """Compiled for UTF-8 bytes; matches in linear time. Raises ValueError."""
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = not groups
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        cause = error.args[0]
        cause = cause.decode(errors="replace") if isinstance(cause, bytes) else cause
        raise ValueError(
            f"not a valid pattern: {cause[:200]} (RE2 has no look-around or back-references)"
        ) from None


@cache
def _environment() -> Any:
    from cel_expr_python import cel  # type: ignore[import-untyped]

    kinds = cel.Type
    total = cel.Overload("list_sum", kinds.DYN, [kinds.List(kinds.DYN)], is_member=True, impl=sum)
    return cel.NewEnv(
        variables={
            "tool": kinds.STRING,
            "role": kinds.DYN,
            "args": kinds.Map(kinds.STRING, kinds.DYN),
            "user": kinds.DYN,
            "session": kinds.DYN,
            "history": kinds.List(kinds.Map(kinds.STRING, kinds.DYN)),
        },
        extensions=[cel.CelExtension("agentwatch", [cel.FunctionDecl("sum", [total])])],
    )


@lru_cache(maxsize=1024)
def condition(expression: str) -> Any:
    """Parsed and type-checked. Raises ValueError."""
    try:
        program = _environment().compile(expression)
    except RuntimeError as error:
        cause = str(error).split("\n")[0].rpartition("<input>:")[2]
        raise ValueError(f"not valid CEL over {VARIABLES}: {cause}") from None
    if program.return_type().name() not in ("BOOL", "DYN"):
        raise ValueError("the condition must be true or false; compare its value with something")
    return program


@lru_cache(maxsize=1024)
def reads_history(expression: str) -> bool:
    """It may say so of an expression that only has the word in a text."""
    return bool(re.search(r"\bhistory\b", expression))


def holds(expression: str, variables: dict[str, Any]) -> bool:
    """Raises ValueError where the condition has no answer. The library bounds its loops."""
    try:
        result = condition(expression).eval(data=variables)
        value = result.value()
    except Exception as error:  # whatever the library raises on an agent's data, the call blocks
        raise ValueError(str(error)) from None
    if isinstance(value, bool):
        return value
    raise ValueError(str(value) if result.type().name() == "ERROR" else "it is not true or false")
