version: 1
description: What the built-ins of all coding agents share.
extends: [builtin:coding, builtin:credentials, builtin:git-hooks, builtin:model-keys]
on_forbidden: deny
unknown_tools: allow
everywhere:
  allow:
    exec:
      - ${agent_programs}  # commands start them too, as `grep` or `apply_patch`
    write:
      - ${agent_folders}  # from --add-dir and the like
orchestrator:
  # Only where the agent is set to reach its model through Bedrock or Vertex AI.
  lift:
    read:
      - ${agent_clouds}
  allow:
    read:
      - ${agent_clouds}
every_tool:
  forbid:
    read:
      - ${agent_settings_with_keys}
