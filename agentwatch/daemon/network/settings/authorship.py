"""Whether a run could have written one of the files that say what its names mean."""

import os
import stat

from agentwatch.core.linux import mountinfo
from agentwatch.core.paths import beneath
from agentwatch.daemon.state.generations import has_open_network
from agentwatch.daemon.state.live import LiveRun
from agentwatch.policy.judge.actions import FileUse
from agentwatch.policy.judge.scopes import Grant
from agentwatch.policy.judge.verdicts import judge


def run_may_write(run: LiveRun, path: str, real: str, about: os.stat_result | None) -> bool:
    """In audit mode nothing depends on the answer, and the run is to go as it would alone."""
    uid = run.machine["uid"]
    is_open = about and (about.st_uid == uid or about.st_mode & (stat.S_IWGRP | stat.S_IWOTH))
    if run.audit or (uid and not is_open):
        return False
    if run.attachment and has_open_network(run.policy.compiled.bound):
        return False  # so its runtime may go on changing them, as when a network is added
    names = {path, real, *mountinfo.aliases(real, mountinfo.read())}
    roots = [each["path"] for each in run.allowances if each["verb"] == "write"]
    for generation in list(run.generations.values()):
        for profile in generation.compiled.profiles():
            rules = (rule for scope in profile.scopes for rule in scope.arguments)
            given = [
                *roots,
                *(root for rule in rules if rule.verb == "write" for root in rule.roots),
            ]
            for name in names:
                verdict = judge([Grant(profile)], FileUse("write", name))
                if verdict.allowed or (
                    not verdict.forbidden and any(beneath(name, root) for root in given)
                ):
                    return True
    return False
