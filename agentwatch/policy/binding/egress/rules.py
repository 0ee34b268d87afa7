"""Binds `secrets`, and the `http` and `secrets` rules of a scope."""

import contextlib
import os
from collections.abc import Mapping, Sequence

from agentwatch.policy.binding.machine import origin_of
from agentwatch.policy.binding.places import Places
from agentwatch.policy.bound import BoundSecret, HttpRule, NetworkRule, SecretRule
from agentwatch.policy.language import models
from agentwatch.policy.matching import urls
from agentwatch.policy.mistakes import PolicyError, quote, suggest

DOTENV = ".env"


def bind_secrets(
    secrets: dict[str, models.Secret], places: Places, origins: Mapping[str, Sequence[str]]
) -> dict[str, BoundSecret | None]:
    """None for one that is turned off."""
    return {
        name: None if each.enabled is False else _secret(name, each, places, origins.get(name, ()))
        for name, each in secrets.items()
    }


def origins_in(
    environment: Mapping[str, str], secrets: dict[str, models.Secret]
) -> dict[str, list[str]]:
    """For `Machine.origins`, where no run is started."""
    return {
        name: list(filter(None, (origin_of(environment.get(v, "")) for v in variables_of(each))))
        for name, each in secrets.items()
    }


def variables_of(secret: models.Secret) -> tuple[str, ...]:
    return tuple(found[1] for found in map(models.URL_VARIABLE.fullmatch, secret.send_to) if found)


def _secret(name: str, secret: models.Secret, places: Places, more: Sequence[str]) -> BoundSecret:
    if not secret.send_to:
        raise PolicyError(f'{secret.where}: {name} needs `send_to`, as ["https://api.example.com"]')
    origins = [urls.of_send_to(text) for text in secret.send_to if not text.startswith("$")]
    for text in more if variables_of(secret) or secret.optional else ():
        with contextlib.suppress(ValueError):  # no request could have that origin
            origins.append(urls.split(text)[0])
    file = os.path.join(places.disk.cwd, DOTENV)
    if secret.file:
        found = places.of(secret.file, secret.where, narrowing=False)
        if not found:
            raise PolicyError(
                f"{secret.where}: {quote(secret.file)} names no file here, or leaves the"
                " working folder through a symlink; write the absolute path"
            )
        file = found[0].root
    return BoundSecret(
        name,
        secret.where,
        tuple(dict.fromkeys(map(str, origins))),
        places.disk.resolve(file),
        bool(secret.file),
        None if secret.query else (secret.header or "authorization").lower(),
        secret.query,
        bool(secret.optional),
        variables_of(secret),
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


def secret_rules(
    scope: models.Scope, known: dict[str, BoundSecret | None]
) -> tuple[SecretRule, ...]:
    rules = []
    for forbid, side in ((False, scope.allow), (True, scope.forbid)):
        for rule in side.secrets:
            if rule.name not in known:
                hint = suggest(rule.name, known) if known else "declare it, with its `send_to`"
                raise PolicyError(
                    f"{rule.where}: {quote(rule.name)} is not under the top-level `secrets`; {hint}"
                )
            if secret := known[rule.name]:
                rules.append(SecretRule(rule.where, forbid, rule.name, secret.send_to))
    return tuple(rules)
