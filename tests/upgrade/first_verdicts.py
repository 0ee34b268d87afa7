"""Run beside the first release's package: says what each policy allowed there.

Reads {machine, policies, actions, arguments}. Prints, for each policy that loads, the calls and
actions that it allows.
"""

import json
import sys

from agentwatch.policy.bind import Machine, bind
from agentwatch.policy.errors import PolicyError

from agentwatch.policy import explain, load
from agentwatch.policy.compile import compile_policy


def calls(tools, arguments):
    yield {}
    for name in [*tools, "unlisted"]:
        tool = tools.get(name)
        for role in (tool and tool.roles) or [None]:
            scope = tool and (tool.roles[role] if role else tool.scope)
            names = {check.argument for check in scope.checks} if scope else ()
            for value in arguments if names else [None]:
                yield {"tool": name, "role": role, "args": dict.fromkeys(names, value)}


asked = json.load(sys.stdin)
machine, allowed = Machine(**asked["machine"]), {}
for policy in asked["policies"]:
    try:
        compiled = compile_policy(bind(load.load(policy, machine.cwd), machine))
    except PolicyError:
        continue
    allowed[policy] = [
        [call, action]
        for call in calls(compiled.bound.tools, asked["arguments"])
        if not call or explain.decide(compiled, **call).decision != "block"
        for action in asked["actions"]
        if explain.explain(compiled, machine, *action, **call).verdict == "allow"
    ]
json.dump(allowed, sys.stdout)
