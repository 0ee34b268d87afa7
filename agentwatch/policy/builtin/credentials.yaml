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
      - ${config}/gcloud
      - ${config}/gh
      - ${config}/glab-cli
      - ${config}/op
      - ${config}/rclone/rclone.conf
      - ${config}/containers/auth.json
      - ~/.docker/config.json
      - ~/.git-credentials
      - ${config}/git/credentials
      - ~/.pypirc
      - ~/.pgpass
      - ~/.vault-token
      - ~/.password-store
      - ~/.terraform.d/credentials.tfrc.json
      - ${cargo}/credentials.toml
      - ${data}/keyrings
      - ~/.mozilla
      - ${config}/google-chrome
      - ${config}/chromium
      - ${config}/microsoft-edge
      - ${config}/BraveSoftware
      - {path: "${cargo}/credentials", missing: skip}
      - ${credentials_elsewhere}  # moved by a variable, or behind a symlink in a folder above
      - ${credentials_read_unasked}  # ~/.netrc, Hugging Face's token, and an ~/.npmrc that has one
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
      # The orchestrator may load its own keys; tools may not.
      - {path: "**/.env", files_only: true}
      - {path: "**/.env~", files_only: true}
      - path: "**/.env.*"
        files_only: true
        except:
          - "**/.env.*example*"
          - "**/.env.*sample*"
          - "**/.env.*template*"
          - "**/.env*.dist"
          - "**/.env*.tmpl"
          - "**/.env*.tpl"
          - "**/.env*.j2"
          - "**/.env*.md"
          - "**/.env*.ts"
          - "**/.env.default"
          - "**/.env.defaults"
          - "**/.env.schema"
      - ${credentials_behind_env}
      - ${logins}  # of coding agents
