"""NVML's answers, made up or recorded, in the place of the library."""

import json
from types import SimpleNamespace

from tests import DATA

MB = 1 << 20

MPS_PID = 77


class NvmlError(Exception):
    pass


def gpu(number, used=4 * MB, load=0, pids=(), **answers):
    """Return made-up answers like an H100's. A query whose answer is None fails."""
    return {
        "UUID": f"GPU-{number}f3c9d2e-5a71-4b08-9c6d-0e1f2a3b4c5d",
        "Name": "NVIDIA H100 80GB HBM3",
        "MemoryInfo": SimpleNamespace(used=used, total=81559 * MB),
        "UtilizationRates": SimpleNamespace(gpu=load),
        "ComputeRunningProcesses": [SimpleNamespace(pid=pid) for pid in pids],
        **answers,
    }


def recorded(state, number):
    """Return a real H200's answers, idle or under two training processes, under a new UUID."""
    text = (DATA / "nvml-h200.json").read_text()
    states = json.loads(text, object_hook=lambda fields: SimpleNamespace(**fields))
    return vars(getattr(states, state)) | {"UUID": gpu(number)["UUID"]}


class PlayedBackNvml:
    NVMLError = NvmlError
    nvmlMemory_v2 = 0x02000028

    def __init__(self, gpus):
        self.gpus = gpus

    def __getattr__(self, query):
        def answer(*arguments):
            if query in ("nvmlInit", "nvmlShutdown", "nvmlDeviceGetCount"):
                result = None if self.gpus is None else len(self.gpus)
            elif query == "nvmlDeviceGetHandleByIndex":
                result = self.gpus[arguments[0]]
            elif query == "nvmlDeviceGetMigDeviceHandleByIndex":
                result = arguments[0]["slices"][arguments[1]]
            elif query == "nvmlSystemGetProcessName":
                result = {MPS_PID: "/usr/bin/nvidia-cuda-mps-server"}.get(arguments[0])
            else:
                result = arguments[0].get(query.removeprefix("nvmlDeviceGet"))
            if result is None:
                raise NvmlError(query)
            if isinstance(result, bytes):
                return result.decode()
            return result

        if not query.startswith("nvml"):
            raise AttributeError(query)
        return answer
