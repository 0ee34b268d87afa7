version: 1
description: What the built-ins of all coding agents share.
extends: [builtin:coding, builtin:credentials, builtin:git-hooks]
on_forbidden: deny
unknown_tools: allow
everywhere:
  allow:
    write:
      - ${agent_folders}  # from --add-dir and the like
every_tool:
  forbid:
    read:
      - ${agent_settings_with_keys}
