version: 1
description: Gemini CLI. Calls get neither its login nor its settings.
extends: [builtin:coding-agent]
everywhere:
  allow:
    read:
      - ${gemini}
      - ~/.agents
    write:
      - ${gemini}/GEMINI.md
      - ${gemini}/tmp/*/*/**  # plans and memories
orchestrator:
  allow:
    exec:
      - ${gemini}
    read:
      - /etc/gemini-cli
    write:
      - ${gemini}
      - ${gemini}/settings.json  # which may be a symlink
    connect:
      - "*.googleapis.com:443"
      - accounts.google.com:443
every_tool:
  forbid:
    read:
      - ${gemini}/*cred*.json
      - ${gemini}/*tokens*.json
    write:
      - path: ${gemini}
        except: ["${gemini}/GEMINI.md", "${gemini}/tmp/*/*/**"]
      - ${gemini}/settings.json
      - ${gemini}/tmp/bin
      - ./.gemini
