version: 1
description: opencode. Calls get neither its login nor its settings.
extends: [builtin:coding-agent]
everywhere:
  allow:
    read:
      - ${config}/opencode
      - ${data}/opencode/tool-output
      - ~/.agents
      - ~/.claude/CLAUDE.md
      - ~/.claude/skills
      - {path: /run, names_only: true}  # it lists the folders above its plugin
      - {path: /run/agentwatch, names_only: true}
    write:
      - ${data}/opencode/plans
      - ${opencode_tmp}
orchestrator:
  allow:
    exec:
      - ~/.opencode
      - ${data}/opencode
    write:
      - ${config}/opencode
      - ${data}/opencode
      - ${data}/opentui
      - ${state}/opencode
      - ~/.opencode/node_modules
      - ~/.opencode/package*.json
      - ~/.opencode/.gitignore
    connect:
      - opencode.ai:443
      - "*.opencode.ai:443"
      - models.dev:443
      - api.anthropic.com:443
      - api.openai.com:443
      - generativelanguage.googleapis.com:443
      - openrouter.ai:443
every_tool:
  allow:
    secrets: [ANTHROPIC_AUTH_TOKEN]  # the one that is not its own
  forbid:
    read:
      - ${data}/opencode/auth.json*
      - ${data}/opencode/opencode*.db*  # it holds the tokens of accounts
    write:
      - ${config}/opencode
      - ${cache}/opencode  # plugins and programs
      - ~/.opencode
      - {path: ./.opencode, except: [./.opencode/plans]}
      - ./opencode.json
      - ./opencode.jsonc
