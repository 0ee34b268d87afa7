version: 1
description: What uvx and npx need to install and start an MCP server. Its calls get only its code.
extends: [builtin:python]
everywhere:
  allow:
    read:  # a server loads some of its modules late
      - ${launcher_caches}
      - ${toolchains}
      - /proc  # it shows only the run's own processes
      - /sys
orchestrator:
  allow:
    exec:
      # A launcher starts shells, interpreters and whatever a package runs as it is installed.
      - /usr
      - /bin
      - {program: "*", missing: skip}  # each program on PATH
      - ${toolchains}
      - ${launcher_caches}
      - ${tmp}
    read:
      - ${machine_settings}
      - ${tool_settings}
      - {path: ., names_only: true}
      # The launchers look for a project here.
      - ./.npmrc
      - ./.python-version
      - ./node_modules
      - ./package.json
      - ./pyproject.toml
      - ./uv.toml
      # These can hold a registry's token. Extend builtin:credentials too, to hide that of ~/.npmrc.
      - ${config}/uv
      - ~/.npmrc
      - ${git_settings}  # npm reads them, and so does any git that a server starts
    write:
      - {path: "${launcher_caches}", missing: create}
      - ${uv_locks}
      - ${reused_tmp}
    connect:
      - pypi.org:443
      - files.pythonhosted.org:443
      - registry.npmjs.org:443
