version: 1
description: A container or service as it is. Any file and address, but no person's credentials.
extends: [builtin:default]
everywhere:
  allow:
    write: [/]
    connect: ["unix:/", "unix:@*"]
    listen: ["unix:@*"]
orchestrator:
  # What services are deployed with. The service itself may use these; its tools may not.
  lift:
    read:
      - /run/secrets
      - /etc/ssl/private
      - /etc/shadow
      - /etc/shadow-
      - /etc/gshadow
      - /etc/gshadow-
      - /etc/ssh/ssh_host_*_key
      - ~/.aws
      - ~/.azure
      - ~/.oci
      - ~/.kube
      - ${config}/gcloud
      - ~/.pgpass
      - ~/.vault-token
      - ${credentials_elsewhere}
      - ${credentials_read_unasked}
    connect:
      - 169.254.0.0/16
      - fd00:ec2::/32
      - fd20:ce::254
      - 168.63.129.16
      - 100.100.100.200
      - 192.0.0.192
      - metadata.google.internal
