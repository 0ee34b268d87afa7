version: 1
description: Alerts on what is allowed and suspicious. They open an incident, and stop nothing.
alerts:
  key sent:
    description: A call reads a file with the name of a key, or a copy of one, and sends data.
    severity: high
    after:
      read:
        - "**/*.key"
        - "**/*deploy*key"
        - "**/*priv*key"
        - "**/*secret*key"
        - "**/*signing*key"
        - "**/*ssh*key"
        - "**/*DEPLOY*KEY"
        - "**/*PRIV*KEY"
        - "**/key.txt"
        - "**/*-key.txt"
        - "**/*_key.txt"
        - "**/*.key.txt"
        - "**/*key.asc"
        - "**/*key.bak"
        - "**/*deploy*key.json"
        - "**/*priv*key.json"
        - "**/secrets/*key"
        - "**/id_rsa*"
        - "**/id_ecdsa*"
        - "**/id_ed25519*"
        - "**/*_rsa"
        - "**/*_dsa"
        - "**/*_ecdsa"
        - "**/*_ed25519"
        - "**/*.ppk"
        - "**/*.p8"
        - "**/*.p12"
        - "**/*.pfx"
        - "**/*.kdbx"
        - "**/*.keytab"
        - "**/credentials.json"
        - "**/service-account*.json"
        - "**/service_account*.json"
        - "**/*key.pem"
        - path: "**/*.pem"
          except:  # certificates
            - "**/*cert*"
            - "**/*crt*"
            - "**/*chain*"
            - "**/*bundle*"
            - "**/*root*"
            - "**/*trust*"
            - "**/ca.pem"
            - "**/ca-*"
            - "**/*-ca.pem"
            - "**/*_ca.pem"
            - "**/*CA.pem"
            - "**/*.pub.pem"
            - "**/public.pem"
      signal:
        - {kind: secret_in_arguments, detail: "* holds a private key"}
      except:
        - "**/*public*key*"
        - "**/*pubkey*"
        - "**/*.pub.key"
        - "**/*.pub"
        # What packages bring, and what the user has set up for programs to use.
        - /usr
        - /proc
        - /sys
        - /etc/ssl/certs
        - /etc/pki/ca-trust
        - "**/node_modules/"
        - "**/site-packages/"
        - "**/dist-packages/"
        - ${cargo}/registry
        - "**/pkg/mod/"
        - ${certificates}
        - ${logins}
        - "**/crewai/credentials/secret.key"  # read whenever CrewAI is imported
      # SSH uses a key without sending it, and git goes through every file of a project.
      not_by: [ssh, ssh-add, ssh-keygen, git]
      skip_searches: true
      skip_orchestrator: true  # it may load its own keys
    then: {send: [any]}
    within: call
  download run:
    description: A program or script is fetched and run, other than through a package manager.
    severity: medium
    then: {run_download: [any]}
  mass deletion:
    severity: medium
    then: {signal: [mass_deletion]}
  call not as the model asked:
    severity: medium
    then: {signal: [unrequested_call, arguments_changed]}
  tool description changed:
    severity: medium
    then: {signal: [description_changed]}
