version: 1
description: What Playwright and Chromium need. The sites to visit are yours to grant.
extends: [builtin:python]
everywhere:
  lift:
    write: ["${browser_private}"]  # the run has empty ones of its own
  allow:
    exec:
      - ${playwright}
      - ${browser_files}
      - ${browser_helpers}  # what a distribution's start script runs
    read:
      - /etc/chromium
      - /etc/chromium.d
      - /etc/opt/chrome
      - /etc/fonts
      - /proc/sys/fs/inotify
      - ${config}/dconf
      - ${config}/fontconfig
      - ${data}/fonts
      - ~/.fonts
    write:
      - ${browser_state}
      - ${browser_private}
      - {path: /var/cache/fontconfig, missing: skip}
      - /proc/self/clear_refs
      - /proc/self/oom_score_adj
