"""All that a run needs so that a coding agent's tools are calls. No file of the user's changes."""

import os
from itertools import takewhile

from agentwatch.agents import settings
from agentwatch.agents.base import CodingAgent, Launch, Surroundings
from agentwatch.agents.known import AGENTS
from agentwatch.agents.recognition import Recognised, which
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import PACKAGE
from agentwatch.core.linux import syscalls
from agentwatch.policy.binding.disk import head
from agentwatch.sandbox.plan import Plan, Wiring

MAX_SETTINGS = 1 << 20
_ROLES = ("gate", "note", "shell", "launch", "bash", "zsh", "sh")


def wire(plan: Plan, found: Recognised) -> Wiring:
    """To be called with the agent's rights."""
    agent, link = AGENTS[found.name], f"{PACKAGE}/kernel/objects/link.{syscalls.machine()}.so"
    around = Surroundings(plan.cwd, plan.environment, lambda path: head(path, MAX_SETTINGS))
    search = plan.environment.get("PATH", os.defpath)
    names = [*_ROLES, *(f"bin/{name}" for name in agent.stand_ins)]
    env = {"PATH": f"{agent.path('bin')}:{search}"} if agent.stand_ins or found.at is None else {}
    if found.at is not None:
        launch = agent.launch(plan.command[found.at + 1 :], around)
        command = (*plan.command[: found.at + 1], *launch.args)
        made = Wiring(
            agent.name, link, command, env | launch.env, names, launch.files, launch.warnings
        )
        return _with_keys(made, agent, launch)
    # Whatever starts the agent gets a script in its place, by which the daemon wires it then.
    launch, files = agent.launch((), around), {}
    real = which(agent.program, search)
    if not real and not found.bundled:
        raise AgentwatchError(f"{agent.title} cannot be wired, as `{agent.program}` is not on PATH")
    if real:
        files[f"bin/{agent.program}"] = f"#!{agent.path('launch')} {os.path.abspath(real)}\n"
    covers = {path: f"copies/{number}" for number, path in enumerate(dict.fromkeys(found.bundled))}
    for folder in covers.values():
        files[f"{folder}/cover"] = f"#!{agent.path('launch')} {agent.path(folder)}/program\n"
    made = Wiring(agent.name, link, plan.command, env, names, {**launch.files, **files}, (), covers)
    return _with_keys(made, agent, launch)


def _with_keys(made: Wiring, agent: CodingAgent, launch: Launch) -> Wiring:
    """A wrapper may set a URL too, as in `env ANTHROPIC_BASE_URL=... claude`."""
    wrapper = takewhile(lambda word: os.path.basename(word) != agent.program, made.command)
    urls = [*launch.model_urls, *settings.base_urls(wrapper)]
    key_urls = dict.fromkeys((*agent.keys, *launch.keys), urls)
    return made._replace(key_urls=key_urls, key_endings=launch.key_endings)
