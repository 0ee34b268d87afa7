"""The session and the user that a request to a model claims."""

from collections.abc import Mapping

from agentwatch.bridges.jsontext import Json
from agentwatch.core.party import Party

HEADERS = ("X-Agentwatch-Session", "X-Agentwatch-User")


def in_headers(headers: Mapping[str, str]) -> Party:
    return Party.of(*map(headers.get, HEADERS))


def in_body(fields: Json) -> Party:
    """OpenAI's APIs have `safety_identifier` and `user`, and Anthropic's `metadata.user_id`."""
    metadata = fields.get("metadata")
    users = [fields.get("safety_identifier"), fields.get("user")]
    users += [metadata.get("user_id")] if isinstance(metadata, dict) else []
    return Party.of(user=next((user for user in users if isinstance(user, str) and user), None))
