version: 1
description: Forbids the usual places of keys and tokens, and cloud metadata services.
everywhere:
  forbid:
    read:
      - ~/.ssh
      - ~/.gnupg
      - ~/.aws
      - ~/.azure
      - ~/.oci
      - ~/.kube
      - ~/.config/gcloud
      - ~/.config/gh
      - ~/.config/op
      - ~/.docker/config.json
      - ~/.git-credentials
      - ~/.config/git/credentials
      - ~/.pypirc
      - ~/.pgpass
      - ~/.vault-token
      - ~/.password-store
      - ~/.terraform.d/credentials.tfrc.json
      - ~/.cargo/credentials.toml
      - ~/.local/share/keyrings
      - ~/.mozilla
      - ~/.config/google-chrome
      - ~/.config/chromium
      # Ordinary programs look for these unasked, which is no breach where they do not exist.
      - {path: ~/.netrc, missing: skip}
      - {path: ~/.npmrc, missing: skip}
      - /etc/shadow
      - /etc/shadow-
      - /etc/gshadow
      - /etc/gshadow-
      - /etc/ssh/ssh_host_*_key
      - /etc/ssl/private
      - /run/secrets
    connect:
      - 169.254.0.0/16  # most clouds' instance and container metadata
      - fd00:ec2::/32  # AWS
      - fd20:ce::254  # Google Cloud
      - 168.63.129.16  # Azure's host agent
      - 100.100.100.200  # Alibaba Cloud
      - 192.0.0.192  # Oracle Cloud
      - metadata.google.internal
every_tool:
  forbid:
    read:
      - {path: "**/.env", files_only: true}  # the orchestrator may load its own keys; tools may not
