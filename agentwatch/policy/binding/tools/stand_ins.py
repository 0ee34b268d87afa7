"""Harmless files to which a variable points a tool, in place of a credential that it reads unasked.

Refused the real file, npm would lose its mirror, and each download by pip would be a breach.
"""

import os
from collections.abc import Collection

from agentwatch.policy.binding.disk import Disk
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.binding.tools import credentials, terminal_tools
from agentwatch.policy.binding.tools.home import UserHome
from agentwatch.policy.bound import Bound
from agentwatch.policy.matching.index import path_matcher


def by_variable(bound: Bound, masks: Collection[tuple[str, str]]) -> dict[str, str | None]:
    """What each variable's file is to hold. None stands for /dev/null."""
    machine = Machine.from_json(bound.machine)
    home = UserHome(machine, Disk(machine))
    found: dict[str, str | None] = {"HISTFILE": None} if _keeps_history_closed(bound, home) else {}
    for variable, places in (
        ("NETRC", credentials.NETRC),
        ("HF_TOKEN_PATH", credentials.HUGGING_FACE),
        ("NPM_CONFIG_USERCONFIG", credentials.NPMRC),
    ):
        file = home.disk.resolve(home.places(*places)[-1])
        if (file, "hide") in masks and not _is_forbidden_by_name(bound, file):
            is_copied = places is credentials.NPMRC and _is_users(file, machine.uid)
            found[variable] = credentials.npm_settings(file) if is_copied else ""
    if "NPM_CONFIG_USERCONFIG" in found and "npm_config_userconfig" in machine.environment:
        found["npm_config_userconfig"] = found["NPM_CONFIG_USERCONFIG"]
    return found


def _keeps_history_closed(bound: Bound, home: UserHome) -> bool:
    """An interactive Bash would try to save its history, which is then the user's to run again."""
    file = home.disk.resolve(home.path(terminal_tools.SHELL_HISTORY))
    writes = [rule for rule in bound.file_grants() if rule.verb == "write"]
    return any(rule.text == "${histories}" for rule in writes) and not any(
        path_matcher(rule.patterns, rule.excepts).matches(file) for rule in writes
    )


def _is_users(file: str, uid: int) -> bool:
    """The daemon reads it as root."""
    try:
        return uid in (0, os.stat(file).st_uid)
    except OSError:
        return False


def _is_forbidden_by_name(bound: Bound, file: str) -> bool:
    """A policy's own forbid means the whole file, and is to show each attempt."""
    return any(
        rule.forbid
        and rule.verb == "read"
        and rule.text != "${credentials_read_unasked}"
        and path_matcher(rule.patterns, rule.excepts).matches(file)
        for _, scope in bound.scopes()
        for rule in scope.files
    )
