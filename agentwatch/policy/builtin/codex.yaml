version: 1
description: Codex. Calls get neither its login nor its settings.
extends: [builtin:coding-agent]
everywhere:
  allow:
    exec:
      - ${codex}/packages
      - ${codex}/skills
    read:
      - ${codex}
      - ~/.agents
orchestrator:
  allow:
    exec:
      - ${codex}
    read:
      - /etc/codex
    write:
      - ${codex}
      - ${codex}/config.toml  # which may be a symlink
      - ${codex_private}
    connect:
      - "*.openai.com:443"
      - chatgpt.com:443
      - "*.chatgpt.com:443"
      - unix:${codex}
      - unix:${codex_private}
every_tool:
  forbid:
    read:
      - ${codex}/auth.json*
      - ${codex}/secrets
      - ${codex}/shell_snapshots  # they hold its environment
    write:
      - ${codex}
      - ${codex}/config.toml
      - ./.codex
