version: 1
description: Gemini CLI. Calls get neither its login nor its settings.
extends: [builtin:coding-agent]
secrets:
  GOOGLE_API_KEY:
    send_to:
      - https://generativelanguage.googleapis.com
      - https://aiplatform.googleapis.com
      - ${GOOGLE_GEMINI_BASE_URL}
      - ${GOOGLE_VERTEX_BASE_URL}
    header: x-goog-api-key
    optional: true
everywhere:
  allow:
    read:
      - ${gemini}
      - ~/.agents
    write:
      - ${gemini}/GEMINI.md
      - ${gemini}/tmp/*/*/**  # plans and memories
orchestrator:
  allow:
    exec:
      - ${gemini}
    read:
      - /etc/gemini-cli
    write:
      - ${gemini}
      - ${gemini}/settings.json  # which may be a symlink
    connect:
      - "*.googleapis.com:443"
      - accounts.google.com:443
    secrets: [GOOGLE_API_KEY]
every_tool:
  allow:
    secrets:  # other providers' keys, for the project's own code
      - ANTHROPIC_API_KEY
      - ANTHROPIC_AUTH_TOKEN
      - OPENAI_API_KEY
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
      - ${gemini}/*cred*.json
      - ${gemini}/*tokens*.json
    write:
      - path: ${gemini}
        except: ["${gemini}/GEMINI.md", "${gemini}/tmp/*/*/**"]
      - ${gemini}/settings.json
      - ${gemini}/tmp/bin
      - ./.gemini
