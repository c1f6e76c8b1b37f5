"""`optimize`, `explain` and the `eggja` command."""

import json
import subprocess
import sys

import eggja
import numpy as np
import pytest

SOFTMAX = "(dim rows 3) (input x f32 [rows 512]) (output y (softmax x))"


def command(*words):
    return subprocess.run([sys.executable, "-m", "eggja", *words], check=False, capture_output=True, text=True)


def test_optimize_writes_what_the_command_writes(program, tmp_path):
    path = program(SOFTMAX)
    keywords = {"backend": "c", "emit_comments": True, "mangle_names": False, "memory_limit": "1MiB", "threads": None}
    optimized = eggja.optimize(path, tmp_path / "ours", dims={"rows": 64}, **keywords)
    flags = ["--dim=rows=64", "--backend=c", "--emit-comments", "--memory-limit=1MiB"]
    assert command("optimize", path, "-o", tmp_path / "theirs", *flags).returncode == 0
    for name in ("program.fut", "plan.json", "weights.data"):
        assert (tmp_path / "ours" / name).read_bytes() == (tmp_path / "theirs" / name).read_bytes()
    assert optimized.futhark == (tmp_path / "theirs/program.fut").read_text()
    assert optimized.report == json.loads((tmp_path / "ours/report.json").read_text())
    assert optimized.plan["totals"]["kernels"] == 1


def test_keywords_change_the_plan(program):
    path = program(SOFTMAX)
    assert eggja.optimize(path, strategy="eager").plan["totals"]["kernels"] == 5
    assert eggja.optimize(path, disable_rule=["buffer-removal"]).plan["totals"]["kernels"] > 1
    assert eggja.optimize(path, engine="native").plan["target"]["emitter"] == "native"
    bound = eggja.optimize(path, inputs={"x": np.zeros((7, 512), np.float32)}, donate="x")
    assert (bound.plan["inputs"][0]["ty"]["shape"], bound.plan["inputs"][0]["donated"]) == ([7, 512], True)


def test_what_cannot_be_planned_is_named(program):
    with pytest.raises(eggja.Error, match="p.eggja") as caught:
        eggja.optimize(program(SOFTMAX), memory_limit=1)
    assert caught.value.kind == "limit"


def test_a_plan_may_have_ranges_and_figures_at_a_size(program):
    optimized = eggja.optimize(program(SOFTMAX), dims={"rows": (1, 4096)}, at={"rows": 8})
    assert optimized.plan["version"] == 3
    assert optimized.report["at"]["dims"] == {"rows": 8}
    assert optimized.report["at"]["peak_bytes"] < optimized.report["peak_bytes"] / 10


def test_explain_says_what_the_command_says(program):
    path = program(SOFTMAX)
    explanation = eggja.explain(path)
    assert str(explanation).strip() == command("explain", path).stdout.strip()
    assert explanation.to_dict() == json.loads(command("explain", path, "--json").stdout)
    assert "<svg" in explanation.to_html()


def test_the_command_has_the_binarys_exit_codes():
    assert command("--version").stdout.split() == ["eggja", eggja.__version__]
    assert [command(*words).returncode for words in (["print", "missing.eggja"], ["no-such-command"])] == [1, 2]
