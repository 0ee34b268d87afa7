"""A row's session and user, as SQL. A query must spell them as their indexes do."""


def _of_more(value: str) -> str:
    return f"(CASE WHEN json_valid(more) THEN {value} END)"


# A session whose name is masked is found by its key.
SESSION = _of_more("coalesce(json_extract(more, '$.session_key'), json_extract(more, '$.session'))")
USER = _of_more("json_extract(more, '$.user')")


def shown(row: str) -> str:
    """The two as columns of a view, from the row of `call_begins` that has this name there."""
    return ", ".join(
        f"json_extract(nullif({row}.more, ''), '$.{name}') AS {name}"
        for name in ("session", "user")
    )
