"""ONNX Runtime keeps every string that a session is given in an array of objects.

The Python binding copies the strings out of the NumPy array one by one. The call that fetches an
element returns a new reference, which the binding never gives up. So each string outlives its
request, with no object referring to it, and a text model's server grows by all the text that it has
seen. The fix releases the reference.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

from collections.abc import Iterator

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

SCENARIO = {
    "kind": "growth",
    "releases": {"leaky": ["onnxruntime==1.20.1"], "fixed": ["onnxruntime==1.21.0"]},
    "needs": ["onnx==1.19.1"],
    "tags": ["released", "inference", "native"],
    "memory": "host",
    "symptom": "An ONNX Runtime session takes strings as its input.",
    "fix": "Upgrade onnxruntime.",
    "holder": "<unrooted str>",
    "source": "https://github.com/microsoft/onnxruntime/issues/22271",
    "upstream_fix": "https://github.com/microsoft/onnxruntime/pull/23105",
    "sizes": {"small": {"steps": 400}},
}


def make_model() -> bytes:
    """A model that tells which of its texts end in 7."""
    graph = helper.make_graph(
        [helper.make_node("RegexFullMatch", ["texts"], ["matches"], pattern=".*7")],
        "filter",
        [helper.make_tensor_value_info("texts", TensorProto.STRING, [None])],
        [helper.make_tensor_value_info("matches", TensorProto.BOOL, [None])],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])
    return bytes(model.SerializeToString())


def workload(run: Run) -> Iterator[float]:
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(make_model(), providers=["CPUExecutionProvider"])
    for step in range(run.steps):
        texts = [f"Where is my order number {16 * step + row}" for row in range(16)]
        (matches,) = session.run(None, {"texts": np.array(texts, dtype=object)})
        yield float(matches.sum())
