version: 1
description: What CrewAI needs outside tools. The model's host is yours to grant.
extends: [builtin:python]
everywhere:
  allow:
    write:
      - {path: "${crewai_locks}", missing: skip}
orchestrator:
  allow:
    read:
      - ./.env
      - ./pyproject.toml
    write:
      - {path: "${crewai_data}", missing: create}
