"""After two threads have overlapped in a model, it keeps the hidden states of every later call.

To serve output_hidden_states=True, transformers 5.1.0 replaces each layer's forward() with a
wrapper that collects its outputs, and at the end of the call puts back what it found. If a second
call starts after the first and also ends after it, what it puts back is the first call's wrapper.
That wrapper then stays for good, and adds every later output to a collection that nobody reads.

The report's threads meet by chance. Here a hook makes two calls overlap once, and the steps run in
one thread. The fix installs forward hooks once, and keeps each call's collection in a ContextVar.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import torch
from transformers import Qwen3Config, Qwen3Model

SCENARIO = {
    "kind": "growth",
    "releases": {"leaky": ["transformers==5.1.0"], "fixed": ["transformers==5.2.0"]},
    "tags": ["released", "threads", "inference"],
    "symptom": "Several threads call one model with output_hidden_states=True.",
    "fix": "Upgrade transformers, or hold a lock around each call.",
    "holder": "collected_outputs",
    "source": "https://github.com/huggingface/transformers/issues/42673",
    "upstream_fix": "https://github.com/huggingface/transformers/pull/43765",
    "sizes": {"small": {"steps": 120}},
}


@torch.no_grad()
def encode(model: Qwen3Model) -> float:
    tokens = torch.randint(model.config.vocab_size, (1, 32))
    outputs = model(tokens, output_hidden_states=True, use_cache=False)
    return float(outputs.hidden_states[-2].mean().item())


def overlap_two_calls(model: Qwen3Model) -> None:
    """Pause two calls at the model's last layer, then let them finish in the order they began."""
    paused, resume = threading.Semaphore(0), [threading.Event(), threading.Event()]
    turns = iter(resume)

    def pause(*_: object) -> None:
        turn = next(turns)
        paused.release()
        turn.wait()

    with model.norm.register_forward_pre_hook(pause), ThreadPoolExecutor(2) as pool:
        calls = []
        for _ in resume:
            calls.append(pool.submit(encode, model))
            paused.acquire(timeout=30)  # a call that raises never pauses; result() reports it
        for call, turn in zip(calls, resume, strict=True):
            turn.set()
            call.exception()  # waits for it
    for call in calls:
        call.result()


def workload(run: Run) -> Iterator[float]:
    config = Qwen3Config(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=4,
        head_dim=16,
    )
    model = Qwen3Model(config).eval()
    overlap_two_calls(model)
    for _ in range(run.steps):
        yield encode(model)
