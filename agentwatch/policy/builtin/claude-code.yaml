version: 1
description: Claude Code and the Claude Agent SDK. Calls get neither its login nor its settings.
extends: [builtin:coding-agent]
secrets:
  CLAUDE_CODE_OAUTH_TOKEN:
    send_to:
      - https://*.anthropic.com
      - https://claude.ai
      - https://*.claude.ai
      - https://*.claude.com
      - ${ANTHROPIC_BASE_URL}
    optional: true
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
    secrets: [CLAUDE_CODE_OAUTH_TOKEN]
every_tool:
  allow:
    secrets:  # other providers' keys, for the project's own code
      - OPENAI_API_KEY
      - GEMINI_API_KEY
      - OPENROUTER_API_KEY
      - CEREBRAS_API_KEY
      - DEEPSEEK_API_KEY
      - FIREWORKS_API_KEY
      - GROQ_API_KEY
      - MISTRAL_API_KEY
      - TOGETHER_API_KEY
      - XAI_API_KEY
      - GOOGLE_GENERATIVE_AI_API_KEY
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
