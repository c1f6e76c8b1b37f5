"""A case on disk: model.onnx beside test_data_set_0/{input,output}_N.pb, the layout of ONNX's own tests."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from onnx import numpy_helper

Array = NDArray[Any]


@dataclass(frozen=True)
class Case:
    """A model with one set of inputs and the outputs that they must give."""

    folder: Path

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    @property
    def data(self) -> Path:
        return self.folder / "test_data_set_0"

    def write(self, model: onnx.ModelProto, inputs: dict[str, Array]) -> None:
        """Saves the case, with the outputs of ONNX Runtime with its graph optimizations off."""
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        values = ort.InferenceSession(model.SerializeToString(), options).run(None, inputs)
        outputs = {output.name: value for output, value in zip(model.graph.output, values, strict=True)}
        self.data.mkdir(parents=True, exist_ok=True)
        for kind, tensors in (("input", inputs), ("output", outputs)):
            for number, (name, value) in enumerate(tensors.items()):
                onnx.save_tensor(numpy_helper.from_array(np.asarray(value), name), self.data / f"{kind}_{number}.pb")
        # The model comes last, so that a folder that has one is complete.
        onnx.save(model, self.model)

    def tensors(self, kind: str) -> dict[str, Array]:
        """The `input` or `output` tensors, in order."""
        files = sorted(self.data.glob(f"{kind}_*.pb"), key=lambda path: int(path.stem.split("_")[1]))
        return {tensor.name: numpy_helper.to_array(tensor) for tensor in map(onnx.load_tensor, files)}

    @cached_property
    def dims(self) -> dict[str, int]:
        """The extent that the inputs give each symbolic dimension."""
        inputs = self.tensors("input")
        declared = (value for value in onnx.load(self.model).graph.input if value.name in inputs)
        pairs = (zip(value.type.tensor_type.shape.dim, inputs[value.name].shape, strict=True) for value in declared)
        return {dim.dim_param: extent for axes in pairs for dim, extent in axes if dim.dim_param}

    @cached_property
    def donations(self) -> list[str]:
        """The inputs that the workload lets the program overwrite."""
        notes = {entry.key: entry.value for entry in onnx.load(self.model).metadata_props}
        return str(notes.get("donate", "")).split()

    def check(self, got: list[Array], who: str) -> None:
        """Raises unless `got` is the answer. Long sums earn a tolerance scaled to the largest value."""
        for value, (name, want) in zip(got, self.tensors("output").items(), strict=True):
            scale = float(np.abs(want[np.isfinite(want)]).max(initial=0))
            alike = (value.shape, value.dtype) == (want.shape, want.dtype)
            if not (alike and np.allclose(value, want, rtol=1e-3, atol=1e-4 * scale, equal_nan=True)):
                raise ValueError(f"{who} gives a wrong `{name}` on {self.folder.name}")
