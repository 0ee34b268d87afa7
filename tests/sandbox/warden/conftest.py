import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture
def nobody():
    return pwd.getpwnam("nobody")


@pytest.fixture
def nobodys_folder(nobody):
    """With a copy of `programs`, as that user may be unable to read the checkout."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        shutil.copytree(PROGRAMS, f"{folder}/programs")
        os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        yield Path(folder)


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """Builds one of the C programs, and gives its path."""
    folder = tmp_path_factory.mktemp("compiled")

    def compiled(name):
        if not (folder / name).exists():
            source = PROGRAMS / f"{name}.c"
            subprocess.run(["gcc", "-O1", "-pthread", "-o", folder / name, source], check=True)
        return folder / name

    return compiled
