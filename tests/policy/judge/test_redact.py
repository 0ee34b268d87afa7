from typing import Any

import pytest

from agentwatch.policy.judge.redact import MASK, MAX_DEPTH, Redactor


@pytest.mark.parametrize(
    "secret",
    [
        "sk-" + "a1" * 12,
        "AKIA" + "A" * 16,
        "ghp_" + "a" * 36,
        "xoxb-" + "1" * 12,
        "Bearer " + "a" * 20,
        "eyJ" + "a" * 10 + ".eyJ" + "b" * 10 + ".c",
        "-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_common_tokens_are_masked_unasked(secret: str) -> None:
    assert Redactor(())(f"é\udcff {secret} end") == f"é\udcff {MASK} end"


def test_a_url_keeps_all_but_its_password() -> None:
    assert Redactor(())("postgres://me:p:w@db/x") == f"postgres://me:{MASK}@db/x"


@pytest.mark.parametrize("text", ["task-" + "a" * 30, "http://a.example:80/x@y", "bearer of news"])
def test_ordinary_text_is_left(text: str) -> None:
    assert Redactor(())(text) == text


def test_overlapping_matches_are_masked_together_at_any_depth() -> None:
    value = {"abc": [("xabcdx", 1, None)]}
    assert Redactor(["abc", "bcd"])(value) == {MASK: [[f"x{MASK}x", 1, None]]}


def test_what_is_too_deep_to_search_is_masked() -> None:
    value: Any = "secret"
    for _ in range(MAX_DEPTH * 2):
        value = [value]
    assert "secret" not in str(Redactor(())(value))


TOKEN = "ghp_" + "Ab3" * 12
KEY = "sk-" + "Zy9" * 10
WORD = "hunter2x"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (rf'{{"log": "line\n{KEY}"}}', r'{"log": "line\n§"}'),
        (rf"a\\n{KEY}\\tb", r"a\\n§\\tb"),
        (f"next=k%3D{KEY}%26a", "next=k%3D§%26a"),
        (f"k%253D{KEY}", "k%253D§"),
        (rf"k\u003d{KEY}", r"k\u003d§"),
        (f"\x1b[1m{KEY}\x1b[0m", "\x1b[1m§\x1b[0m"),
        (f"backup_{KEY}", "backup_§"),
        (f"x{TOKEN}", "x§"),
        (f"xsk-ant-api03-{'Zy9' * 9}", "x§"),
        (TOKEN.replace("_", "%5F"), "§"),
        (f"Bearer%20{'a1' * 10}", "§"),
        (f"https%3A%2F%2Fann%3A{WORD}%40db%2Fx", "https%3A%2F%2Fann%3A§%40db%2Fx"),
        (rf"https:\/\/ann:{WORD}@db\/x", r"https:\/\/ann:§@db\/x"),
        ("postgres://ann:p@ss@db/x", "postgres://ann:§@db/x"),
        ('{"Authorization": "Basic YW5uOnB3"}', '{"Authorization": "§"}'),
        (r"{\"password\": \"a b\", \"n\": 1}", r"{\"password\": \"§\", \"n\": 1}"),
        (r'{"password": "a\"b c", "n": 1}', '{"password": "§", "n": 1}'),
        ("curl -H 'Authorization: Token abc' x", "curl -H 'Authorization: §' x"),
        ("curl -H 'X-Api-Key: abcdef' x", "curl -H 'X-Api-Key: §' x"),
        ("Cookie: a=1; sid=2\r\nHost: x", "Cookie: §\r\nHost: x"),
        ("user=ann&password=secret&x=1", "user=ann&password=§&x=1"),
        (f"Server=db;Uid=ann;Password={WORD};", "Server=db;Uid=ann;Password=§;"),
        (f"Server=db;Uid=ann;Pwd={WORD};", "Server=db;Uid=ann;Pwd=§;"),
        (f"https://x/?api_key={WORD}&q=1", "https://x/?api_key=§&q=1"),
        (f"https://x/?q=1&key={WORD}", "https://x/?q=1&key=§"),
        (f"https://x/?X-Amz-Signature={WORD}", "https://x/?X-Amz-Signature=§"),
        (f"to=%2F%3Faccess_token%3D{WORD}%26a", "to=%2F%3Faccess_token%3D§%26a"),
        (f"PGPASSWORD={WORD} psql", "PGPASSWORD=§ psql"),
        ("export AWS_SECRET_ACCESS_KEY=/aB+c/D9", "export AWS_SECRET_ACCESS_KEY=§"),
        ("aws_secret_access_key = aB+c/D9\n", "aws_secret_access_key = §\n"),
        ("db:\n  password: swordfish\n", "db:\n  password: §\n"),
        (f"my password: {WORD} ok", "my password: § ok"),
        (f"connect(user='a', password='{WORD}')", "connect(user='a', password='§')"),
        (f'os.environ["API_KEY"] = "{WORD}"', 'os.environ["API_KEY"] = "§"'),
        (f'clientSecret: str = "{WORD}"', 'clientSecret: str = "§"'),
        (f"java -Ddb.password={WORD} X", "java -Ddb.password=§ X"),
        (f"tool --password {WORD} -v", "tool --password § -v"),
        (f"tool --api-key '{WORD} y' -v", "tool --api-key '§' -v"),
        (f"curl -u ann:{WORD} x", "curl -u ann:§ x"),
        (f"curl -sSu 'ann:{WORD} y' x", "curl -sSu 'ann:§' x"),
        (f"curl --user=ann:{WORD} x", "curl --user=ann:§ x"),
        (f"docker run i curl -uann:{WORD} x", "docker run i curl -uann:§ x"),
        (f"mysql -uroot -p{WORD} db", "mysql -uroot -p§ db"),
        (f"sshpass -p {WORD} ssh -p 22 x", "sshpass -p § ssh -p 22 x"),
        (f"docker login --token=abc1 -p {WORD} x", "docker login --token=§ -p § x"),
    ],
)
def test_the_usual_spellings(text: str, masked: str) -> None:
    redact, masked = Redactor(()), masked.replace("§", MASK)
    assert redact(text) == masked
    assert redact.may_change(["a", text, "b"])
    assert redact(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "~/sk-learn-tutorial-notebooks-2024/a.py",
        "pypi-publish-release-workflow.yml",
        "token = lexer.next()",
        "token = other",
        "def read(self, name, pwd=None):",
        "getpass('Password: ') or 'x'",
        "if token == x or password != y: pass",
        "def login(password: str, token: Optional[str] = None):",
        "login(user=user, password=password)",
        "api_key=os.environ['X']",
        "self.password = settings.db_password",
        "SyntaxError: Unexpected token: foo",
        "Enter your password: then go on",
        "max_tokens=100&page_token=abc123&sort_key=name",
        "sorted(x, key=len)",
        "PWD=/home/ann OLDPWD=/tmp",
        "GOOGLE_APPLICATION_CREDENTIALS=/home/ann/c.json",
        'curl -H "Authorization: Bearer $TOKEN" -u "ann:$PASSWORD" x?token=${T}',
        "https://ann:${TOKEN}@x",
        "tool --password-file p.txt --no-password db --token --verbose --key id.pem",
        "docker run -u 1000:1000 -p 80:80 i; docker exec --user node:node c",
        "rsync -u host:path . && date -u +%H:%M && pip install -U https://x/y",
        "mysql -p db; mkdir -p a; git push -u origin a:b",
        "grep -r password src; cat /etc/passwd; std::token::Kind",
        "author=ann bypass=1x compass: north",
        "100%25 of C:\\new\\table",
    ],
)
def test_honest_text_is_left(text: str) -> None:
    assert Redactor(())(text) == text
    assert Redactor(())(text.split()) == text.split()


@pytest.mark.parametrize(
    ("value", "masked"),
    [
        ({"password": "a", "max_tokens": 9000}, {"password": MASK, "max_tokens": 9000}),
        ({"h": {"Authorization": "Basic eA=="}}, {"h": {"Authorization": MASK}}),
        ({"apiKey": 123456, "has_token": "y"}, {"apiKey": MASK, "has_token": "y"}),
        ({"auth": ["a", "b"], "secret": True}, {"auth": [MASK, MASK], "secret": True}),
        ({"name": "DB_PASS", "value": "a"}, {"name": "DB_PASS", "value": MASK}),
        ({"key": "Enter", "token": ""}, {"key": "Enter", "token": ""}),
        ([["X-Api-Key", "a"], ["token", "a.txt"]], [["X-Api-Key", MASK], ["token", "a.txt"]]),
        ({KEY: 1, TOKEN: 2}, {MASK: 1, f"{MASK} 1": 2}),
        (["x", "--token", "a b", "c"], ["x", "--token", MASK, "c"]),
        (["x", "--password=a b", "c"], ["x", f"--password={MASK}", "c"]),
        (["curl", "-u", "ann:a b", "c"], ["curl", "-u", f"ann:{MASK}", "c"]),
        (["/usr/bin/mysql", "-pab", "c"], ["/usr/bin/mysql", f"-p{MASK}", "c"]),
        (["redis-cli", "-p", "1", "-a", "b"], ["redis-cli", "-p", "1", "-a", MASK]),
    ],
)
def test_by_the_name_of_an_argument_or_a_flag(value: Any, masked: Any) -> None:
    assert Redactor(())(value) == masked


def test_a_long_value_is_masked_to_its_end() -> None:
    assert Redactor(())(f"password={'a1' * 900} -u a:{'b' * 900}") == f"password={MASK} -u a:{MASK}"


def test_a_path_keeps_what_follows_the_secret() -> None:
    assert Redactor(()).path(f"/a/token={WORD}/{KEY}/b") == f"/a/token={MASK}/{MASK}/b"
    assert Redactor(()).path(f"/a/https:/ann:{WORD}@db/b") == f"/a/https:/ann:{MASK}@db/b"
    assert Redactor(["n/s"]).path(f"/ann/s/{KEY}") == f"/an{MASK}/{MASK}"


@pytest.mark.parametrize("pattern", [r"ann@x\.org", r"^ann@x\.org$", r"\Aann@x\.org\z"])
def test_a_policys_pattern_is_found_in_a_batch_and_behind_an_encoding(pattern: str) -> None:
    redact = Redactor([pattern])
    assert redact.may_change(["a", "ann@x.org", "b"])
    assert redact("ann%40x.org") == MASK
