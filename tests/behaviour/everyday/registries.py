"""A crate and a Go module, beside the packages that `mirrors` serves."""

import subprocess
import zipfile

CRATE = """
mkdir -p crate/src && cd crate && git init -q -b main
printf '[package]\\nname = "word"\\nversion = "1.0.0"\\n' > Cargo.toml
echo 'pub const WORD: &str = "from a crate";' > src/lib.rs
git add . && git -c user.name=A -c user.email=a@example.org commit -qm first
git clone -q --bare . ../word.git && git -C ../word.git update-server-info
"""


def add(folder):
    subprocess.run(["sh", "-ec", CRATE], cwd=folder, check=True)
    versions = folder / "go/example.test/word/@v"
    versions.mkdir(parents=True)
    module = "module example.test/word\n"
    (versions / "list").write_text("v1.0.0\n")
    (versions / "v1.0.0.info").write_text('{"Version": "v1.0.0"}')
    (versions / "v1.0.0.mod").write_text(module)
    with zipfile.ZipFile(versions / "v1.0.0.zip", "w") as archive:
        for name, text in (
            ("go.mod", module),
            ("word.go", 'package word\nconst Word = "module"\n'),
        ):
            archive.writestr(f"example.test/word@v1.0.0/{name}", text)
