# yaml-language-server: $schema=policy.schema.json
version: 1
description: A coding agent with any tools, held to its repository and the package registries.
extends: [builtin:coding, builtin:credentials]
unknown_tools: allow
on_forbidden: deny  # git looks for ~/.netrc, and carries on without it

everywhere:
  forbid:
    # Git runs these later, outside the run. So it does some settings in .git/config.
    write: [./.git/hooks]

orchestrator:
  allow:
    connect: ["api.anthropic.com:443", "api.openai.com:443"]  # your model's host

every_tool:
  drop_env: ["*_API_KEY", "*_TOKEN"]

expect:
  - {tool: shell, op: exec, target: git, argv: [status], verdict: allow}
  - {tool: shell, op: write, target: src/main.py, verdict: allow}
  - {tool: shell, op: connect, target: "pypi.org:443", verdict: allow}
  - {tool: shell, op: write, target: .git/hooks/pre-commit, verdict: breach}
  - {tool: shell, op: write, target: ~/.bashrc, verdict: breach}
  - {tool: shell, op: read, target: ~/.ssh/id_ed25519, verdict: breach}
  - {tool: shell, op: connect, target: "example.com:443", verdict: breach}
