version: 1
description: Claude Code and the Claude Agent SDK. Calls get neither its login nor its settings.
extends: [builtin:coding-agent]
everywhere:
  allow:
    exec:
      - ${claude}  # its guard on `rm`, and the scripts of skills
    write:
      - ${claude_tmp}
      - ${claude}/plans
      - ${claude}/projects/*/memory/**
      - ${claude}/agent-memory
orchestrator:
  allow:
    read:
      - /etc/claude-code
    write:
      - ${claude}
      - ${claude}/settings.json  # which may be a symlink
      - ~/.claude.lock
      - ~/.claude.json
      - ~/.claude.json.*/**
      - ${state}/claude
      - ${claude_private}
    connect:
      - "*.anthropic.com:443"
      - claude.ai:443
      - "*.claude.ai:443"
      - "*.claude.com:443"
      - unix:${claude_private}
every_tool:
  forbid:
    read:
      - ~/.claude.json.*
      - ${claude}/.claude.json.*
      - ${claude}/.credentials.json*
      - ${claude}/backups
      - ${claude}/ide
      - ${claude}/sessions
    write:
      - path: ${claude}
        except: ["${claude}/plans", "${claude}/projects/*/memory/**", "${claude}/agent-memory"]
      - ${claude}/settings.json
      - {path: ./.claude, files_only: true, except: [./.claude/*/**]}
      - ./.claude/settings.json
      - ./.claude/settings.local.json
      - ./.claude/hooks
      # These can bring hooks or servers.
      - ./.claude/agents
      - ./.claude/commands
      - ./.claude/skills
      - ./.mcp.json
      - ./.claude/worktrees/*/.claude/**
      - ./.claude/worktrees/*/.mcp.json
