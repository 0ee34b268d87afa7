"""What git reads as it starts, without a repository's files and history."""

import dataclasses
import os
from collections.abc import Iterator

from agentwatch.policy.binding.disk import Disk
from agentwatch.policy.binding.found import Found
from agentwatch.policy.binding.tools.git import GitLayout
from agentwatch.policy.binding.tools.home import UserHome

_IN_A_GIT_FOLDER = ("HEAD", "commondir", "config", "config.worktree")


def settings(home: UserHome) -> Iterator[Found]:
    if home.is_wide(home.disk.cwd):  # the layout leaves out what lies in the working folder
        elsewhere = dataclasses.replace(home.machine, cwd="/usr", logical_cwd="/usr")
        home = UserHome(elsewhere, Disk(elsewhere))
    for found in GitLayout(home).readable():
        is_git_folder = any(os.path.exists(f"{found.path}/{name}") for name in ("refs", "gitdir"))
        inside = (
            f"{found.path}/{name}" for name in (_IN_A_GIT_FOLDER if is_git_folder else [".git"])
        )
        files = (found.path, *(file for file in inside if not os.path.islink(file)))
        yield from (Found(file, "") for file in files if os.path.isfile(file))
