version: 1
extends: [builtin:python]
mode: enforce
on_forbidden: kill
redact: ["acme-[0-9]{8}"]
everywhere:
  forbid: {read: ["~/.ssh", {path: "./**/*.pem", except: ["**/cacert.pem"]}]}
orchestrator:
  allow: {read: [.], connect: ["api.example.com:443"]}
every_tool:
  forbid: {read: ["**/.env"]}
  drop_env: ["*_API_KEY"]
tools:
  shell:
    allow:
      exec: [sh, ls, {program: env, args: [[-0], [-u, "**"]], children: any}]
      read: [./notes, ./café]
    roles:
      Researcher: {}
      Writer: {allow: {write: [./notes]}}
  read_document:
    args: {path: {within: ./docs}}
    allow: {read: ["{path}"]}
  fetch:
    when: 'args.url.startsWith("https://")'
    allow: {connect: ["{url}"]}
    taints: [web]
  export:
    args: {days: {max: 90, otherwise: constrain}}
    approval: {timeout: 10m}
    refuses: [web]
    isolate: process
