version: 1
description: What tools write beside the working folder, such as caches and the git folder.
extends: [builtin:system]
everywhere:
  allow:
    write:
      - ${git}  # not its hooks or settings
      - {path: "${user_cache}", missing: create}
      - ${tool_caches}
      # Programs try these first, also for users whom their modes keep out.
      - {path: /var/cache/fontconfig, missing: skip}
      - {path: /var/cache/man, missing: skip}
      - ${closed_consoles}
      - ${histories}
      - ${reused_tmp}
      - ${private_tmp}
      - {path: /dev/shm, missing: skip}
      - {path: /dev/ptmx, missing: skip}
      - {path: /dev/pts, missing: skip}
      - /proc/self/coredump_filter  # Java
      - /proc/self/oom_score_adj
    connect:
      - unix:/dev/log
      - unix:${reused_tmp}
      - unix:${private_tmp}
