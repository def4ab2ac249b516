"""Apple's and Intel's GPUs by torch's own counters, and the devices that no meter reads."""

import sys

# Device types that bring a module of their own, `torch.NAME`. A vendor's plug-in names another.
_OTHER_DEVICES = ("hpu", "mtia", "maia")


def xpu_has_started() -> bool:
    ask = getattr(sys.modules.get("torch.xpu"), "is_initialized", None)
    return bool(ask and ask())


def _on_each_xpu(statistic: str) -> list[int]:
    xpu = sys.modules["torch.xpu"]
    devices = map(xpu.memory_stats_as_nested_dict, range(xpu.device_count()))
    return [device[statistic]["all"]["current"] for device in devices]


def xpu_bytes() -> int:
    return sum(_on_each_xpu("allocated_bytes"))


def free_xpu_bytes() -> int:
    """How much more torch could allocate on the fullest XPU that it uses."""
    usage = zip(_on_each_xpu("allocated_bytes"), _on_each_xpu("reserved_bytes"), strict=True)
    return min(
        int(sys.modules["torch.xpu"].mem_get_info(device)[0]) + reserved - allocated
        for device, (allocated, reserved) in enumerate(usage)
        if reserved
    )


def mps_has_started() -> bool:
    """torch does not say whether MPS has started, so this waits for its first tensor."""
    if sys.platform != "darwin" or not hasattr(sys.modules.get("torch.mps"), "Event"):
        return False
    return bool(sys.modules["torch"].backends.mps.is_available() and mps_bytes())


def mps_bytes() -> int:
    return int(sys.modules["torch.mps"].current_allocated_memory())


def mps_driver_bytes() -> int:
    return int(sys.modules["torch.mps"].driver_allocated_memory())


def unread_devices() -> list[str]:
    """The device types that this process may have tensors on, and that have no meter."""
    names = vars(sys.modules["torch"]) if "torch" in sys.modules else {}
    plug_in = getattr(names.get("_C"), "_get_privateuse1_backend_name", lambda: "privateuseone")
    modules = {name: names[name] for name in (*_OTHER_DEVICES, plug_in()) if name in names}
    return [name for name, it in modules.items() if getattr(it, "is_initialized", lambda: True)()]


def jittor_has_started() -> bool:
    return hasattr(sys.modules.get("jittor"), "liveness_info")


def jittor_variables() -> int:
    return int(sys.modules["jittor"].liveness_info()["lived_vars"])
