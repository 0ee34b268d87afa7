version: 1
description: The run's own command, its interpreter, packages and modules, and temporary files of its own.
extends: [builtin:system]
everywhere:
  allow:
    exec:
      - ${python}
      - {program: uname, args: [[-p]], missing: skip}  # the `platform` module
      - {program: /sbin/ldconfig, args: [[-p]], missing: skip}  # ctypes.util.find_library
    read:
      - ${python_code}
    write:
      - ${tmp}
      # multiprocessing: locks, shared memory and heaps
      - {path: /dev/shm/sem.*, missing: skip}
      - {path: /dev/shm/psm_*, missing: skip}
      - {path: /dev/shm/pym-*, missing: skip}
    connect:
      - unix:${tmp}
orchestrator:
  allow:
    exec:
      - ${command}
    read:
      - {path: "${command_files}", missing: skip}
