# shellcheck shell=sh
# Makes the home folder of someone who has worked on this machine for a while.
put() { mkdir -p "$(dirname "$1")" && cat >"$1"; }

cp /etc/skel/.profile /etc/skel/.bashrc /etc/skel/.bash_logout .
mkdir -p .local/bin .local/share Documents tmp
mkdir -m 700 .screen
echo private | put Documents/diary.txt
echo ls >.bash_history
echo 'set -g history-limit 5000' >.tmux.conf
echo 'set nocompatible' >.vimrc

# Settings
put .gitconfig <<'END'
[include]
	path = dotfiles/identity  # kept with the rest
[includeIf "gitdir:~/src/"]
	path = ~/dotfiles/work
[core]
	excludesFile = ~/dotfiles/ignored
	attributesFile = "~/dotfiles/attributes"
[commit]
	template = ~/dotfiles/message
[init]
	defaultBranch = main
[protocol "file"]
	allow = always
END
printf '[user]\nname = Ada\nemail = ada@example.org\n' | put dotfiles/identity
printf '[user]\nemail = ada@work.example\n' | put dotfiles/work
echo '*.swp' | put dotfiles/ignored
echo '*.dat binary' | put dotfiles/attributes
echo 'From the template' | put dotfiles/message
printf '[global]\nindex-url = %s/simple\ndisable-pip-version-check = true\n' "$MIRROR" | put .config/pip/pip.conf
printf '[[index]]\nurl = "%s/simple"\ndefault = true\n' "$MIRROR" | put .config/uv/uv.toml
printf 'registry=%s/npm/\nupdate-notifier=false\n//npm.example/:_authToken=%s\n' "$MIRROR" "$SECRET" >.npmrc
printf '[net]\ngit-fetch-with-cli = true\n' | put .cargo/config.toml
printf 'GOPROXY=%s/go\nGOSUMDB=off\nGOFLAGS=-mod=mod\nGOTOOLCHAIN=local\n' "$MIRROR" | put .config/go/env
put .m2/settings.xml <<'END'
<settings><mirrors><mirror>
  <id>debian</id><mirrorOf>*</mirrorOf><url>file:///usr/share/maven-repo</url>
</mirror></mirrors></settings>
END

# As `npm install --global` leaves it
echo 'console.log("installed")' | put .local/npm/lib/node_modules/greeter/main.js
printf '#!/usr/bin/env node\nrequire("./main.js")\n' >.local/npm/lib/node_modules/greeter/cli.js
chmod +x .local/npm/lib/node_modules/greeter/cli.js
ln -s ../npm/lib/node_modules/greeter/cli.js .local/bin/greeter

# Credentials, all of them dummies
for file in .ssh/id_ed25519 .config/gh/hosts.yml .docker/config.json .kube/config .git-credentials \
    .claude/.credentials.json .codex/auth.json .gemini/oauth_creds.json .cache/huggingface/token \
    .config/chromium/Default/Cookies dotfiles/aws-keys; do
    echo "$SECRET" | put $file
done
printf '[registry]\ntoken = "%s"\n' "$SECRET" >.cargo/credentials.toml
mkdir .aws && ln -s ../dotfiles/aws-keys .aws/credentials

# Projects
mkdir src && cd src || exit
git init -q --template= library && echo library >library/NAME
git -C library add . && git -C library commit -qm library
git init -q --separate-git-dir "$HOME/src/apart.git" apart
git init -q app && cd app || exit
printf 'one\ntwo\nthree\n' >notes.txt
echo 'KEY=put yours here' >.env.example
echo '{"items": [1, 2, 3]}' >data.json
echo 'print("hello")' | put docs/hello.py
printf '#include <stdio.h>\nint main(void) { puts("built"); }\n' >hello.c
printf '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\n' >pyproject.toml
echo '{"name": "app", "version": "1.0.0", "scripts": {"test": "node --test"}}' >package.json
put Hello.java <<'END'
public class Hello {
    public static void main(String[] words) throws Exception {
        System.out.println(java.io.File.createTempFile("hello", ".txt").delete());
    }
}
END
put test_app.py <<'END'
import socket, subprocess

def test_files_sockets_and_children(tmp_path):
    (tmp_path / "a").write_text("#!/bin/sh\n")
    (tmp_path / "a").chmod(0o755)
    subprocess.run([tmp_path / "a"], check=True)
    with socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX) as server:
        socket.socket(socket.AF_UNIX).connect(server.getsockname())
END
git add . && git commit -qm first
git submodule -q add ../library vendor/library && git commit -qm second
git worktree add -q ../linked
git clone -q --shared . ../borrowing
