"""The package as a user installs it: from a wheel, away from the checkout, on a machine with no C compiler."""

import json
import os
import subprocess
import sys
from pathlib import Path

CALL = """
import eggja, numpy, pathlib
assert pathlib.Path(eggja.__file__).with_name("py.typed").exists() and "/home-of-a-user/" in eggja.__file__
print(eggja.InferenceSession("p.eggja").run(None, {"x": numpy.float32([0, 0])})[0].tolist())
"""


def test_the_wheel_installs_and_builds_with_its_own_compiler(program, tmp_path):
    wheel = Path(os.environ["EGGJA_TEST_WHEEL"]).resolve()
    home = tmp_path / "home-of-a-user"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python", "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", f"{wheel}[cc]"], check=True)
    program("(input x f32 [2] :default 0) (output y (softmax x))")

    def run(*words):
        bare = {"HOME": str(home), "PATH": str(tmp_path / "nothing")}
        done = subprocess.run(words, cwd=tmp_path, env=bare, check=False, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    assert run(home / "bin/python", "-c", CALL) == "[0.5, 0.5]\n"
    assert "[0.5, 0.5]" in run(home / "bin/eggja", "run", "p.eggja", "--engine", "native")


def test_one_package_of_the_repository_has_binaries():
    """`cargo install --git` must not have to ask which is meant."""
    root, found = Path(__file__).parents[2], set()
    for manifest in subprocess.check_output(["git", "ls-files", "*Cargo.toml"], cwd=root, text=True).split():
        command = ["cargo", "metadata", "--no-deps", "--format-version=1", "--manifest-path", root / manifest]
        for package in json.loads(subprocess.check_output(command))["packages"]:
            found |= {package["name"] for target in package["targets"] if "bin" in target["kind"]}
    assert found == {"eggja"}
