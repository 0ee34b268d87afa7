version: 1
description: What git and the tools of Python, Node, Rust, Go and Java need, in and outside calls.
extends: [builtin:python, builtin:development]
everywhere:
  allow:
    exec:
      # Builds and tests run code that the agent wrote, so a list of programs would stop nothing.
      # The rules on files and hosts are the boundary.
      - .
      - ${tmp}
      - ${reused_tmp}
      - /usr
      - /bin
      - /sbin
      - {program: "*", missing: skip}  # each program on PATH
      - ${toolchains}
      - ${tool_caches}
      - ${git_files}  # the whole repository, with its hooks
    read:
      - ${machine_settings}
      - ${tool_settings}
      - /proc  # it shows only the run's own processes
      - {path: /dev, names_only: true}
      - {path: /opt, names_only: true}  # clang looks for toolchains
      - /sys
      - /var/lib/dpkg
      - /var/lib/apt
      - /var/cache/apt
      - /run/utmp
      - ~/.local/lib
      - ~/.gitignore
      - ~/.gitignore_global
      - ${config}/git/ignore
      - ${config}/git/attributes
      # These can hold a registry's token. Extend builtin:credentials too, to hide that of ~/.npmrc.
      - /etc/gitconfig
      - /etc/gitattributes
      - /etc/pip.conf
      - /etc/xdg/pip
      - /etc/uv
      - /etc/xdg/uv
      - /etc/npmrc
      - ~/.pip
      - ${config}/pip
      - ${config}/uv
      - ${config}/pypoetry/config.toml
      - ~/.npmrc
      - ~/.yarnrc
      - ~/.yarnrc.yml
      - ${config}/pnpm
      - ${cargo}/config
      - ${cargo}/config.toml
      - ${config}/go
      - ${maven}/settings.xml
      - ${maven}/toolchains.xml
      - ~/.mavenrc
      - ${gradle}/gradle.properties
      - ${gradle}/init.d
      # Shells, terminals and editors
      - ~/.profile
      - ~/.bash_profile
      - ~/.bashrc
      - ~/.bash_logout
      - ~/.bash_aliases
      - ~/.zshenv
      - ~/.zprofile
      - ~/.zshrc
      - ~/.inputrc
      - ~/.terminfo
      - ~/.tmux.conf
      - ${config}/tmux
      - ~/.screenrc
      - ~/.vimrc
      - ${config}/matplotlib
      - ${config}/fontconfig
      - ${data}/fonts
      - ~/.fonts
      - ${config}/ruff
      - ~/.ipython
    write:
      - .
      - {path: ~/.npm/*/**, missing: create}
    connect:
      - pypi.org:443
      - files.pythonhosted.org:443
      - registry.npmjs.org:443
      - registry.yarnpkg.com:443
      - index.crates.io:443
      - static.crates.io:443
      - proxy.golang.org:443
      - sum.golang.org:443
      - repo.maven.apache.org:443
      - repo1.maven.org:443
      - plugins.gradle.org:443
      - plugins-artifacts.gradle.org:443
      - github.com:443
      - codeload.github.com:443
      - loopback  # local mirrors, and the servers that tests start
      - unix:.
    listen:
      - loopback
