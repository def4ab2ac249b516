"""Every TimeSeriesDataSet that is ever made stays in memory, with its tensors and its index.

In pytorch-forecasting 1.4.0 several of the class's properties are under lru_cache(None). Such a
cache belongs to the class, has no limit, and has the instance as its key. predict() makes a dataset
of each DataFrame that it is given, so a forecasting server grows with every request. The fix uses
cached_property, which stores the value on the instance.
"""

from leakbench import Run, main

if __name__ == "__main__":
    main(__file__)  # before the imports, since it installs their releases

from collections.abc import Iterator

import pandas as pd
import torch
from pytorch_forecasting import TimeSeriesDataSet

SCENARIO = {
    "kind": "growth",
    "releases": {"leaky": ["pytorch-forecasting==1.4.0"], "fixed": ["pytorch-forecasting==1.5.0"]},
    "tags": ["released", "cache", "data"],
    "every": "dataset",
    "symptom": "A TimeSeriesDataSet is made for each request, as predict() does, and dropped.",
    "fix": "Upgrade pytorch-forecasting.",
    "holder": "TimeSeriesDataSet",
    "pattern": "cached_method",
    "source": "https://github.com/sktime/pytorch-forecasting/issues/648",
    "upstream_fix": "https://github.com/sktime/pytorch-forecasting/pull/1905",
    "sizes": {"small": {"steps": 160, "days": 1000}},
}


def workload(run: Run) -> Iterator[float]:
    days = run.settings["days"]
    for _ in range(run.steps):
        history = pd.DataFrame({"day": range(days), "shop": 0, "sales": torch.randn(days).numpy()})
        dataset = TimeSeriesDataSet(history, time_idx="day", target="sales", group_ids=["shop"])
        _, (target, _) = dataset[0]
        yield target.mean().item()
