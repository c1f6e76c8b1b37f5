"""The engines that open an ONNX file in this process: Eggja's native one, ONNX Runtime and OpenVINO.

Each function opens a case for its inputs, in full f32, and gives a function that runs it.
"""

import importlib
from typing import Any

import onnxruntime as ort
from cases import Array, Case
from measures import Runner


def keywords(flags: list[str]) -> dict[str, Any]:
    """The command line's `flags` as the package's keywords."""
    values: dict[str, list[str]] = {}
    for word in flags:
        if word.startswith("--"):
            flag, _, value = word[2:].partition("=")
            latest = values.setdefault(flag.replace("-", "_"), [])
            latest += [value] if value else []
        else:
            latest.append(word)
    return {keyword: given or True for keyword, given in values.items()}


def native(flags: list[str], case: Case, inputs: dict[str, Array], threads: int) -> Runner:
    """Each run overwrites the donated inputs that the last one left."""
    session = importlib.import_module("eggja").InferenceSession(
        case.model, threads=threads, donate=case.donations, dims=case.dims, **keywords(flags)
    )
    return lambda: list(session.run(None, inputs))


def onnxruntime(case: Case, inputs: dict[str, Array], threads: int) -> Runner:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    for name, extent in case.dims.items():
        options.add_free_dimension_override_by_name(name, extent)
    # Its threads spin within a run, but not on into the next contender's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = ort.InferenceSession(case.model, options)
    return lambda: list(session.run(None, inputs))


def openvino(case: Case, inputs: dict[str, Array], threads: int) -> Runner:
    core = importlib.import_module("openvino").Core()
    model = core.read_model(case.model)
    if case.dims:
        model.reshape({name: list(value.shape) for name, value in inputs.items()})
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: list(request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple())
