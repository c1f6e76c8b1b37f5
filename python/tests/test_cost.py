"""Cost models in Python, and target files."""

import re
from pathlib import Path

import eggja
import numpy as np
import pytest

ROWS = "(input x f32 [256 512]) (let e (exp x)) (output y (div e (reduce sum [1] e :keep true)))"
PRODUCT = "(input x f32 [96 64]) (weight w f32 [64 128] (normal 1)) (output y (relu (matmul x w)))"


def test_a_function_chooses_the_plan_and_is_called_in_batches(program):
    sizes = []

    def traffic(kernels):
        sizes.append(len(kernels))
        return kernels.features["bytes_read"] + kernels.features["bytes_written"]

    report = eggja.optimize(program(ROWS), cost=traffic).report
    assert (report["cost_model"], report["kernels"], report["cost"]) == ("traffic", 1, 2 * 256 * 512 * 4)
    assert max(sizes) > 4
    assert eggja.optimize(program(ROWS), cost=lambda kernels: kernels.features["flops"] ** 3).report["kernels"] > 1


def test_a_function_sees_the_kernel_and_a_session_runs_its_choice(program):
    tiled = []

    def few_items(kernels):
        for kernel in kernels:
            tiled.extend(kernel for stage in kernel.stages if stage["work"]["kind"] == "contract")
        return [np.prod(kernel.grid) for kernel in kernels]

    x = np.linspace(-1, 1, 96 * 64, dtype=np.float32).reshape(96, 64)
    [got] = eggja.InferenceSession(program(PRODUCT), cost=few_items).run(None, {"x": x})
    [wanted] = eggja.InferenceSession(program(PRODUCT)).run(None, {"x": x})
    np.testing.assert_allclose(got, wanted, atol=1e-4)
    kernel = tiled[0]
    assert [array["shape"] for array in kernel.arrays if array["role"] == "result"] == [[96, 128]]
    assert any(access["load"] is None for access in kernel.patterns["accesses"])
    assert kernel.loops["passes"][0]["body"] and "in tiles of" in str(kernel)


@pytest.mark.parametrize(
    ("cost", "said"),
    [
        (lambda kernels: 1 / 0, "ZeroDivisionError(.|\n)*test_cost.py"),
        (lambda kernels: [], "gave 0 costs for"),
        (lambda kernels: -kernels.features["items"], "must be finite and not negative"),
    ],
)
def test_a_function_that_fails_is_named(program, cost, said):
    with pytest.raises(eggja.Error, match=f"cost model `<lambda>`.*{said}"):
        eggja.optimize(program(ROWS), cost=cost)


def test_the_manuals_model_is_ten_lines_and_runs(monkeypatch, capsys):
    root = Path(__file__).parents[2]
    [code] = re.findall("```python\n(.*?)```", (root / "docs/cost-models.md").read_text(), re.DOTALL)
    monkeypatch.chdir(root)
    exec(code, {})  # noqa: S102
    assert len(code.splitlines()) <= 10 and capsys.readouterr().out.startswith("energy ")


def test_a_target_file_bounds_the_locals(program, tmp_path):
    (tmp_path / "small.json").write_text('{"version": 1, "local_bytes": 4096}')
    assert 0 < eggja.optimize(program(ROWS), target=tmp_path / "small.json").report["local_bytes"] <= 4096
