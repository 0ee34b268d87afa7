version: 1
description: Forbids changing what git would run later, and lets its other settings change.
extends: [builtin:development]
everywhere:
  allow:
    write:
      - ${git_settings}
  forbid:
    write:
      - path: ./**/.git/hooks/*/**
        except: ["./**/.git/hooks/*.sample"]
      - path: ./**/.git/modules/**/hooks/*
        except: ["./**/.git/modules/**/hooks/*.sample"]
      - ${git_hooks}
      # With these, git would take hooks and settings from elsewhere.
      - {path: ./**/.git/hooks, files_only: true}
      - ./**/.git/commondir
      # No files: each name stands for a key of `config` that runs code.
      - ./**/.git/**/config#*
      - ${git_keys}
