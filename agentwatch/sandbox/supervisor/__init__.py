"""The processes behind `agentwatch run`: three, each forked from the one before.

supervisor  root, outside the run. Talks to the daemon, and stands in for the run in job control.
init        root, process 1 of the run's namespaces but not in its cgroup. Mounts and reaps.
command     gives up its rights, enters the cgroup, and becomes the agent.

Start-up time is a feature: nothing here imports pydantic, rich, asyncio or the policy code.
"""
