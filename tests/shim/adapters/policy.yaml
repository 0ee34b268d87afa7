version: 1
extends: [builtin:crewai]
everywhere:
  forbid: {read: [./secrets]}
orchestrator:
  allow: {connect: ["127.0.0.1:8765"]}
tools:
  read_document: &one_document
    args: {path: {within: ./docs}}
    allow: {read: ["{path}"]}
  summarise: *one_document
  summarise_async: *one_document
  fetch:
    args: {url: {within: [loopback]}}
    allow: {connect: ["{url}"]}
  shell: &commands
    allow: {exec: [sh, cat], read: [./docs]}
    forbid: {exec: [curl]}
  local_shell: *commands
  export:
    args: {days: {max: 90, otherwise: constrain}}
  publish:
    roles: [Writer]
    allow: {write: [./out]}
  convert:
    isolate: process
  computer:
    allow: {read: [./docs/a.txt]}
  apply_patch:
    args: {path: {within: ./out}}
    allow: {write: ["{path}"]}
  delegate_work_to_coworker:
    roles: [Manager]
    allow: {connect: ["127.0.0.1:8765"]}
