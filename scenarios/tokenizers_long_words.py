"""A BPE tokenizer that does not split its input into words keeps every document that it encodes.

The BPE model, in Rust, caches the tokens of the first 10,000 different words that it sees. With no
pre-tokenizer a whole document is one word, and tokenizers 0.20.3 caches it whatever its length, at
many times the size of the text. So the cache has a limit in entries but none in bytes, and no
Python object grows. The fix caches only words of under 256 bytes.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

import random
import string
from collections.abc import Iterator

from tokenizers import Tokenizer
from tokenizers.models import BPE

SCENARIO = {
    "kind": "growth",
    "releases": {"leaky": ["tokenizers==0.20.3"], "fixed": ["tokenizers==0.21.0"]},
    "tags": ["released", "cache", "native"],
    "memory": "host",
    "symptom": "Long texts are encoded by a BPE tokenizer that has no pre-tokenizer.",
    "fix": "Upgrade tokenizers.",
    "holder": None,
    "source": "https://github.com/huggingface/tokenizers/issues/1539",
    "upstream_fix": "https://github.com/huggingface/tokenizers/pull/1676",
    "sizes": {"small": {"steps": 200, "characters": 2000}},
}


def workload(run: Run) -> Iterator[float]:
    alphabet = string.ascii_lowercase + " "
    merges = [("t", "h"), ("th", "e"), ("i", "n")]
    tokens = [*alphabet, *(left + right for left, right in merges)]
    tokenizer = Tokenizer(BPE({token: index for index, token in enumerate(tokens)}, merges))
    if hasattr(tokenizer, "compile"):  # from 1.0, only a compiled tokenizer encodes
        tokenizer = tokenizer.compile()
    rng = random.Random(run.seed)
    for _ in range(run.steps):
        document = "".join(rng.choices(alphabet, k=run.settings["characters"]))
        yield float(len(tokenizer.encode(document).ids))
