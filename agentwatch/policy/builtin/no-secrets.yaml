version: 1
description: "What `can_read_secrets: false` adds to the credentials that builtin:default forbids."
every_tool:
  forbid:
    read:
      - {path: "**/.env", files_only: true}
      - {path: "**/.env.*", except: ["**/.env.example", "**/.env.sample", "**/.env.template"]}
      - "**/.ssh/**"
      - "**/.aws/**"
      - "**/.git-credentials"
      - "**/id_rsa"
      - "**/id_ecdsa"
      - "**/id_ed25519"
      - /proc/*/environ
      - /proc/*/task/*/environ
  drop_env:
    - "*_KEY"
    - "*_KEY_*"
    - "*APIKEY*"
    - "*TOKEN*"
    - "*SECRET*"
    - "*PASSWORD*"
    - "*PASSWD*"
    - "*CREDENTIAL*"
    - DATABASE_URL
    - SSH_AUTH_SOCK
