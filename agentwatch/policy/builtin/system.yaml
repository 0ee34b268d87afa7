version: 1
description: Lets ordinary programs load and start. Grants no program, no data and no network.
everywhere:
  allow:
    exec:
      - ${agentwatch}  # only `call`, `mcp` and `hook`, and a coding agent's wiring
    read:
      # Libraries and their data
      - /usr/lib
      - /usr/lib64
      - /usr/libexec
      - /usr/share
      - /usr/local/lib
      - /usr/local/lib64
      - /usr/local/share
      - /lib
      - /lib64
      - /etc/ld.so.cache
      - /etc/ld.so.preload
      - ${libraries}
      - ${agentwatch_code}
      # Users, time, language and terminals
      - /etc/passwd
      - /etc/group
      - /etc/nsswitch.conf
      - /etc/localtime
      - /etc/timezone
      - /etc/locale.alias
      - /etc/os-release
      - /etc/debian_version
      - /etc/mime.types
      - /etc/terminfo
      - /etc/inputrc
      - /etc/selinux/config
      # Name lookup and TLS
      - /etc/hosts
      - /etc/host.conf
      - /etc/resolv.conf
      # Where it may lead later, as when a VPN client puts the symlink back
      - {path: /run/systemd/resolve/stub-resolv.conf, missing: skip}
      - {path: /run/systemd/resolve/resolv.conf, missing: skip}
      - {path: /run/NetworkManager/resolv.conf, missing: skip}
      - {path: /run/resolvconf/resolv.conf, missing: skip}
      - /etc/gai.conf
      - /etc/services
      - /etc/protocols
      - /etc/ssl/certs
      - /etc/ssl/cert.pem
      - /etc/ssl/openssl.cnf
      - /etc/pki/ca-trust
      - /etc/pki/tls/certs
      - /etc/pki/tls/openssl.cnf
      - /etc/crypto-policies
      - /etc/gnutls
      - /opt/pyca/cryptography/openssl/openssl.cnf  # built into the `cryptography` wheels
      - ${certificates}
      # What runtimes ask about the machine and themselves. Not `environ` or `mem`.
      - /proc/cpuinfo
      - /proc/meminfo
      - /proc/stat
      - /proc/loadavg
      - /proc/uptime
      - /proc/version
      - /proc/version_signature
      - /proc/filesystems
      - /proc/sys/crypto
      - /proc/sys/kernel
      - /proc/sys/vm
      - /proc/sys/net/core/somaxconn
      - /proc/self/auxv
      - /proc/self/cgroup
      - /proc/self/cmdline
      - /proc/self/fd
      - /proc/self/limits
      - /proc/self/maps
      - /proc/self/mountinfo
      - /proc/self/mounts
      - /proc/self/stat
      - /proc/self/statm
      - /proc/self/status
      - /proc/self/task/*/stat
      - /proc/self/task/*/status
      - /proc/*/task
      - {path: /proc, names_only: true}  # it lists only the run's own processes
      - /proc/tty/drivers
      - /sys/devices/system/cpu
      - /sys/devices/system/node
      - /sys/fs/cgroup
      - /sys/kernel/mm/transparent_hugepage
      - /dev/random
      - /dev/urandom
      - {path: "${stdin}", missing: skip}
    write:
      - /dev/null
      - {path: /dev/zero, missing: skip}
      - {path: /dev/full, missing: skip}
      - {path: /dev/tty, missing: skip}
      - {path: "${stdout}", missing: skip}
    connect:
      - unix:/run/systemd/userdb  # the C library asks it for user names
    listen:
      - "[::1]:0"  # how urllib3 tests for IPv6; listening on the port is judged again
