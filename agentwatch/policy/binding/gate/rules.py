"""The parts of a policy that the gate evaluates, apart from checks on arguments."""

import os
from collections.abc import Iterator, Sequence

from agentwatch.policy.bound import BoundRego
from agentwatch.policy.language import models

_REGO_TIMEOUT = 2.0  # seconds
_RESULT_SIZE = 4 << 10


def bind_rego(given: Sequence[models.Rego]) -> Iterator[BoundRego]:
    """Raises PolicyError for a file that does not compile. No server is contacted."""
    for rego in given:
        name = rego.url or rego.file or "the policy's Rego"
        if rego.text is not None:
            from agentwatch.policy.rego import workers

            beside = os.path.dirname(rego.where)
            shown = os.path.join(beside, rego.file) if rego.file else f"{rego.where}: text"
            workers.check(rego.text, shown)
        yield BoundRego(rego.where, name, rego.text, rego.timeout or _REGO_TIMEOUT)


def approval_conditions(layers: Sequence[models.Role]) -> tuple[tuple[str, str], ...]:
    """Any one of them makes a call wait. There is none if every call must."""
    conditions = [layer.approval.when for layer in layers if layer.approval]
    return tuple((c.where, c.expression) for c in conditions if c) if all(conditions) else ()


def result_size(*settings: models.StoredResults | bool | None) -> int:
    """How many bytes of a result are stored. The first setting that is given counts."""
    chosen = next((each for each in settings if each is not None), None)
    return (chosen.max_size or _RESULT_SIZE) if isinstance(chosen, models.StoredResults) else 0
