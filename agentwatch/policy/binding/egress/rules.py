"""Binds `secrets`, and the `http` and `secrets` rules of a scope."""

import os

from agentwatch.policy.binding.places import Places
from agentwatch.policy.bound import BoundSecret, HttpRule, NetworkRule, SecretRule
from agentwatch.policy.language import models
from agentwatch.policy.matching import urls
from agentwatch.policy.mistakes import PolicyError, quote, suggest

DOTENV = ".env"


def bind_secrets(secrets: dict[str, models.Secret], places: Places) -> dict[str, BoundSecret]:
    return {name: _secret(name, secret, places) for name, secret in secrets.items()}


def _secret(name: str, secret: models.Secret, places: Places) -> BoundSecret:
    if not secret.send_to:
        raise PolicyError(f'{secret.where}: {name} needs `send_to`, as ["https://api.example.com"]')
    origins = dict.fromkeys(str(urls.of_send_to(text)) for text in secret.send_to)
    file = os.path.join(places.disk.cwd, DOTENV)
    if secret.file:
        found = places.of(secret.file, secret.where, narrowing=True)
        if not found:
            raise PolicyError(f"{secret.where}: {quote(secret.file)} names no file here")
        file = found[0].root
    return BoundSecret(
        name,
        secret.where,
        tuple(origins),
        places.disk.resolve(file),
        bool(secret.file),
        None if secret.query else (secret.header or "authorization").lower(),
        secret.query,
    )


def http_rules(scope: models.Scope) -> tuple[HttpRule, ...]:
    sides = (False, scope.allow), (True, scope.forbid)
    return tuple(HttpRule(r.where, forbid, r.request) for forbid, side in sides for r in side.http)


def connections(rules: tuple[HttpRule, ...]) -> list[NetworkRule]:
    """What the `http` grants need."""
    grants = {urls.of_rule(r.text).origin.target: r.rule for r in rules[::-1] if not r.forbid}
    return [
        NetworkRule(rule, "connect", False, text, for_http=True) for text, rule in grants.items()
    ]


def secret_rules(scope: models.Scope, known: dict[str, BoundSecret]) -> tuple[SecretRule, ...]:
    rules = []
    for forbid, side in ((False, scope.allow), (True, scope.forbid)):
        for rule in side.secrets:
            if rule.name not in known:
                hint = suggest(rule.name, known) if known else "declare it, with its `send_to`"
                raise PolicyError(
                    f"{rule.where}: {quote(rule.name)} is not under the top-level `secrets`; {hint}"
                )
            rules.append(SecretRule(rule.where, forbid, rule.name, known[rule.name].send_to))
    return tuple(rules)
