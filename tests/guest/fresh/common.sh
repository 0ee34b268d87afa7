# shellcheck shell=bash
# What the scripts for `scripts/guest --fresh` share. They start as root, in the checkout.
set -euo pipefail
if [ "${AGENTWATCH_TEST_GUEST:-}" != 1 ] || [ -z "${WHEELS:-}" ]; then
    echo "this changes the machine. Run: scripts/test fresh" >&2
    exit 2
fi

# as_ada FOLDER COMMAND: in a login of an ordinary user, beneath her home.
as_ada() { runuser --login ada --command "cd ~/$1 && $2"; }

# expect WHAT WANTED FOUND
expect() {
    if [ "$2" != "$3" ]; then
        echo "FAILED $1: wanted '$2', found '$3'"
        exit 1
    fi
    echo "ok ($SECONDS s): $1"
}

until [ -S /run/systemd/private ]; do sleep 1; done
systemctl is-system-running --wait >/dev/null || systemctl --failed
useradd --create-home --shell /bin/bash ada
echo 'ada ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ada
printf '[global]\nno-index = true\nfind-links = %s\n' "$WHEELS" >/etc/pip.conf
git config --system safe.directory '*'
git clone --quiet --shared . /home/ada/agentwatch
chown -R ada: /home/ada/agentwatch
git config --system --unset safe.directory
