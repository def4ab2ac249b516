"""Say which kind of leak a holder looks like."""

import re

from . import paths
from .piles import Pile
from .process import LAST_ERROR, THREAD_PREFIX
from .snapshot import Snapshot

# torch's own names for them, which are not the user's to choose.
_HOOK_TABLE = re.compile(
    r"\._(global_)?(forward|backward|post_accumulate_grad|(load_)?state_dict|optimizer_\w+)"
    r"(_pre|_post)?_hooks\0$"
)


def evidence_for(
    path: str, pile: Pile, before: Snapshot, after: Snapshot, *, is_chain: bool
) -> str:
    """The first match wins: where the memory is kept says more than what it is made of."""
    roles = set(map(after.roles.get, paths.lineage(paths.extend(path, paths.ITEM))))
    # A list of optimizers is not an optimizer that grows.
    outer_roles = set(map(after.roles.get, paths.lineage(pile.owner)))
    gain, root = pile.gain, path.partition(paths.END)[0]
    has_more_roots = after.at(paths.root(root)).objects > before.at(paths.root(root)).objects
    matches = {
        "test-capture": "test-capture" in roles,
        "notebook": root == "Out",
        "traceback": "traceback" in roles or root.removeprefix("sys.") in LAST_ERROR,
        "threads": gain.threads > 0 or (root.startswith(THREAD_PREFIX) and has_more_roots),
        "descriptors": gain.descriptors > 0,
        "hooks": _HOOK_TABLE.search(pile.owner) is not None,
        "optimizer": "optimizer" in outer_roles and max(pile.items, pile.objects) > 0,
        # Nodes outside autograd, behind no new tensor, are XLA's operations.
        "pending-sync": gain.nodes > 0 and paths.GRAPH not in path and gain.tensors <= 0,
        "graph-chain": gain.nodes > 0 and is_chain,
        "cache": "cache" in roles,
        "graph-list": gain.nodes > 0,
        "view": 0 < 2 * gain.visible_bytes <= gain.data_bytes,
        "tensors": gain.tensors > 0 or gain.data_bytes > 0,
    }
    return next((name for name, matched in matches.items() if matched), "python-objects")
