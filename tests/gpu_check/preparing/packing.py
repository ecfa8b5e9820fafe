"""Write the bundle's folder."""

import json
import shutil

from luminal_compiler.cuda.workshop import cuda_backend
from tests.gpu_check import bundle
from tests.gpu_check.preparing import models, small

_PARTS = ("small", "models", "source")


def prepare(folder, gpu, small_cases, big_models, **limits):
    index = {
        "made_for": cuda_backend(gpu).title,
        "capability": gpu.capability,
        "fingerprint": bundle.fingerprint(),
        "small": list(small_cases),
        "models": list(big_models),
    }
    (folder / bundle.INDEX).unlink(missing_ok=True)
    for part in _PARTS:
        shutil.rmtree(folder / part, ignore_errors=True)
        (folder / part).mkdir(parents=True)
    for name, case in small_cases.items():
        small.write(case, gpu, folder / "small" / name)
    print(f"{len(small_cases)} small cases", flush=True)
    for name, model in big_models.items():
        described = models.describe(model, gpu, folder, **limits)
        (folder / "models" / f"{name}.json").write_text(json.dumps(described))
        count = sum(len(x) for case in described["cases"] for x in case["alternatives"].values())
        print(f"{name}, with {count} alternative kernels", flush=True)
    (folder / bundle.INDEX).write_text(json.dumps(index, indent=1))
