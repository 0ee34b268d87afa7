version: 1
extends: [builtin:crewai]
everywhere:
  forbid: {read: [./secrets]}
orchestrator:
  allow: {connect: ["127.0.0.1:8765"], write: [./state]}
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
    roles: [Writer, delegate_work_to_coworker]  # where an agent has the name of its tool
    allow: {write: [./out]}
  convert:
    isolate: process
  python_interpreter:
    when: '!args.code.contains("forbidden")'
  execute_code:
    allow: {exec: [sh, cat, "${python}"], write: [./out]}
  computer:
    allow: {read: [./docs/a.txt]}
  apply_patch:
    args: {path: {within: ./out}}
    allow: {write: ["{path}"]}
  delegate_work_to_coworker:
    roles: [Manager]
    allow: {connect: ["127.0.0.1:8765"]}
