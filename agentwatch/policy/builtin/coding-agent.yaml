version: 1
description: What the built-ins of all coding agents share.
extends: [builtin:coding, builtin:credentials, builtin:git-hooks]
on_forbidden: deny
unknown_tools: allow
everywhere:
  allow:
    exec:
      - ${agent_programs}  # commands start them too, as `grep` or `apply_patch`
    write:
      - ${agent_folders}  # from --add-dir and the like
every_tool:
  forbid:
    read:
      - ${agent_settings_with_keys}
