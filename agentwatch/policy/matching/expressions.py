"""The two borrowed languages: RE2 for patterns on text, CEL for `when`. Both load on first use."""

from functools import cache, lru_cache
from typing import Any

MAX_LENGTH = 4096


@lru_cache(maxsize=1024)
def regex(pattern: str) -> Any:
    """Compiled for UTF-8 bytes; matches in linear time. Raises ValueError."""
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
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
    return cel.NewEnv(
        variables={
            "tool": kinds.STRING,
            "role": kinds.DYN,
            "args": kinds.Map(kinds.STRING, kinds.DYN),
        }
    )


@lru_cache(maxsize=1024)
def condition(expression: str) -> Any:
    """Parsed and type-checked. Raises ValueError."""
    try:
        program = _environment().compile(expression)
    except RuntimeError as error:
        cause = str(error).split("\n")[0].rpartition("<input>:")[2]
        raise ValueError(f"not valid CEL over tool, role and args: {cause}") from None
    if program.return_type().name() not in ("BOOL", "DYN"):
        raise ValueError("the condition must be true or false; compare its value with something")
    return program


def holds(expression: str, tool: str, role: str | None, args: dict[str, Any]) -> bool:
    """Raises ValueError where the condition has no answer. The library bounds its loops."""
    try:
        result = condition(expression).eval(data={"tool": tool, "role": role, "args": args})
        value = result.value()
    except Exception as error:  # whatever the library raises on an agent's data, the call blocks
        raise ValueError(str(error)) from None
    if isinstance(value, bool):
        return value
    raise ValueError(str(value) if result.type().name() == "ERROR" else "it is not true or false")
