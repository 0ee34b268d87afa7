"""Files that something outside the run will run or obey later, known by their names."""

import re
from collections.abc import Sequence

GIT_HOOK, GIT_CONFIGURATION = "a git hook", "git's configuration"

# Each matches the end of a path. A folder is listed too, as one can be moved into place.
_PLACES = {
    GIT_HOOK: (
        r"\.git/(modules/.+/)?hooks(/[a-z0-9-]+)?|/\.(husky|githooks)(/[a-z0-9-]+)?"
        r"|/\.pre-commit-config\.yaml|/\.?lefthook\.ya?ml"
    ),
    GIT_CONFIGURATION: (
        r"\.git/((modules|worktrees)/.+/)?config(\.worktree)?|/\.gitconfig|/\.config/git/config"
        r"|^/etc/gitconfig"
    ),
    "a shell's start-up file": (
        r"/\.(bashrc|bash_(profile|login|logout|aliases)|profile|zshrc|zshenv|zprofile|zlogin"
        r"|zlogout|kshrc|t?cshrc|envrc)|/\.bashrc\.d/[^/]+|/\.config/fish/.+\.fish"
        r"|^/etc/(profile|profile\.d/[^/]+|bash\.bashrc|bashrc|zsh/[^/]+)"
    ),
    "an editor's tasks or settings": (
        r"/\.(vscode|zed)(/(tasks|launch|settings)\.json)?|\.code-workspace"
        r"|/\.?devcontainer\.json|/\.idea/(runConfigurations/[^/]+|workspace|watcherTasks)\.xml"
        r"|/\.(vimrc|exrc|nvim\.lua|dir-locals\.el)"
    ),
    "a CI file": (
        r"/\.(github|gitea|forgejo)(/workflows(/[^/]+\.ya?ml)?|/actions/.+/action\.ya?ml)"
        r"|/\.(circleci|buildkite|woodpecker)/[^/]+\.ya?ml|/Jenkinsfile"
        r"|/(\.(gitlab-ci|travis|drone|woodpecker)|(azure|bitbucket)-pipelines)\.ya?ml"
    ),
    "a service or a scheduled job": (
        r"/\.config/(autostart|systemd/user)/.+\.(desktop|service|timer)"
        r"|^/etc/(crontab|cron\.\w+/[^/]+|systemd/system/.+)|^/var/spool/cron/.+"
    ),
}
_EACH = {what: re.compile(f"(?:{pattern})\\Z", re.DOTALL) for what, pattern in _PLACES.items()}
# Most paths have none of these, and this search is far quicker.
_HINT = re.compile(r"/\.|\.git/|^/etc/|^/var/|ya?ml\Z|Jenkinsfile\Z|workspace\Z|container\.json\Z")

# The settings with which git starts a program, or takes in further settings.
_RUNNING_KEY = re.compile(
    r"(?i)(core\.(hookspath|fsmonitor|sshcommand|gitproxy|askpass|pager|editor|\w+command)"
    r"|(alias|filter|pager|hook|include|includeif|difftool|mergetool)\..+|init\.templatedir"
    r"|diff\.external|sequence\.editor|interactive\.difffilter"
    r"|.+\.(command|cmd|textconv|driver|helper|program|uploadpack|receivepack|insteadof))(=|\Z)"
)
_GIT_OPTIONS_WITH_VALUES = ("-C", "-c", "--git-dir", "--work-tree", "--namespace")
_LONGEST_KEY = 512


def what_runs(path: str) -> str | None:
    if not _HINT.search(path):
        return None
    return next((what for what, pattern in _EACH.items() if pattern.search(path)), None)


def git_subcommand(argv: Sequence[str]) -> list[str]:
    """The subcommand and its arguments."""
    at = 1
    while at < len(argv) and argv[at].startswith("-"):
        at += 2 if argv[at] in _GIT_OPTIONS_WITH_VALUES else 1
    return list(argv[at:])


def sets_a_program(subcommand: Sequence[str]) -> bool:
    """Whether a git command, by writing its configuration, has git run something later."""
    if not subcommand or subcommand[0] not in ("config", "clone"):
        return False
    if not {"unset", "--unset", "--unset-all"}.isdisjoint(subcommand):
        return False
    words = (word.removeprefix("--config=")[:_LONGEST_KEY] for word in subcommand[1:])
    return any(map(_RUNNING_KEY.match, words))
