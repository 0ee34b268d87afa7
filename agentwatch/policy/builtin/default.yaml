version: 1
description: Any tool, ordinary work in the working folder and on the network, no credentials.
extends: [builtin:crewai, builtin:development, builtin:browser, builtin:credentials, builtin:alerts]
on_forbidden: deny  # a program that meets a credential should carry on without it
unknown_tools: allow
everywhere:
  allow:
    exec: [/]
    read: [/]
    write: [.]
    connect: [any, "unix:."]
    listen: [any]
