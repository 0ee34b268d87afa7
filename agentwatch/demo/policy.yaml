version: 1
extends: [builtin:python]
on_forbidden: kill
everywhere:
  forbid:
    read: [./keys]
tools:
  read_document:
    roles: [Reader]
    args: {path: {within: ./docs}}
    allow:
      read: ["{path}"]  # just the file that the call names
  shell:
    roles: [Coder]
    allow:
      exec: [{program: sh, args: [["-c", "*"]]}, $downloader, rm]
      connect: ["127.0.0.1:$port"]
      read: [./app]
      write: [./out, ./app]
    forbid:
      exec: [{program: sh, args: [[]]}]  # a shell that runs what is piped into it
