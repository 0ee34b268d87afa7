version: 1
description: The run holds placeholders for the usual model providers' keys. It grants no host.
secrets:
  ANTHROPIC_API_KEY:
    send_to:
      - https://api.anthropic.com
      - ${ANTHROPIC_BASE_URL}
      - ${ANTHROPIC_API_BASE}
      - ${ANTHROPIC_API_URL}
    header: x-api-key
    optional: true
  ANTHROPIC_AUTH_TOKEN:
    send_to: [https://api.anthropic.com, "${ANTHROPIC_BASE_URL}"]
    optional: true
  OPENAI_API_KEY:
    send_to:
      - https://api.openai.com
      - https://*.api.openai.com
      - ${OPENAI_BASE_URL}
      - ${OPENAI_API_BASE}
    optional: true
  GEMINI_API_KEY:
    send_to: &gemini
      - https://generativelanguage.googleapis.com
      - ${GOOGLE_GEMINI_BASE_URL}
      - ${GEMINI_API_BASE}
    header: x-goog-api-key
    optional: true
  GOOGLE_GENERATIVE_AI_API_KEY: {send_to: *gemini, header: x-goog-api-key, optional: true}
  OPENROUTER_API_KEY: {send_to: [https://openrouter.ai, "${OPENROUTER_API_BASE}"], optional: true}
  CEREBRAS_API_KEY: {send_to: [https://api.cerebras.ai, "${CEREBRAS_BASE_URL}"], optional: true}
  DEEPSEEK_API_KEY: {send_to: [https://api.deepseek.com, "${DEEPSEEK_API_BASE}"], optional: true}
  FIREWORKS_API_KEY: {send_to: [https://api.fireworks.ai], optional: true}
  GROQ_API_KEY: {send_to: [https://api.groq.com, "${GROQ_BASE_URL}"], optional: true}
  MISTRAL_API_KEY: {send_to: [https://api.mistral.ai, https://codestral.mistral.ai], optional: true}
  TOGETHER_API_KEY: {send_to: [https://api.together.xyz, https://api.together.ai], optional: true}
  XAI_API_KEY: {send_to: [https://api.x.ai], optional: true}
orchestrator:
  allow:
    secrets:
      - ANTHROPIC_API_KEY
      - ANTHROPIC_AUTH_TOKEN
      - OPENAI_API_KEY
      - GEMINI_API_KEY
      - GOOGLE_GENERATIVE_AI_API_KEY
      - OPENROUTER_API_KEY
      - CEREBRAS_API_KEY
      - DEEPSEEK_API_KEY
      - FIREWORKS_API_KEY
      - GROQ_API_KEY
      - MISTRAL_API_KEY
      - TOGETHER_API_KEY
      - XAI_API_KEY
