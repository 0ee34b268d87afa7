version: 1
description: Codex. Calls get neither its login nor its settings.
extends: [builtin:coding-agent]
secrets:
  CODEX_API_KEY:
    send_to: [https://api.openai.com, https://*.api.openai.com, "${OPENAI_BASE_URL}"]
    optional: true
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
    secrets: [CODEX_API_KEY]
every_tool:
  allow:
    secrets:  # other providers' keys, for the project's own code
      - ANTHROPIC_API_KEY
      - ANTHROPIC_AUTH_TOKEN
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
      - ${codex}/auth.json*
      - ${codex}/secrets
      - ${codex}/shell_snapshots  # they hold its environment
    write:
      - ${codex}
      - ${codex}/config.toml
      - ./.codex
