"""What sets the two CUDA wheels apart. Their library is the same; they differ in whose packages it opens."""

import ctypes
import importlib.util
from pathlib import Path

MAJORS = (12, 13)


def is_best_installed(major: int) -> bool:
    """Whether this is the newest installed wheel that the driver can serve, or failing that the oldest."""
    namespace = str(__package__).rpartition(".")[0]
    installed = [
        other for other in MAJORS if importlib.util.find_spec(f"{namespace}.ferrule_cuda{other}_pjrt")
    ]
    if len(installed) < 2:
        return True
    newest = _driver_major()
    return major == max((other for other in installed if other <= newest), default=min(installed))


def client_options(major: int) -> dict[str, int | str]:
    """Tells the library where pip put NVIDIA's libraries, which is on no search path."""
    nvidia = importlib.util.find_spec("nvidia")
    roots = nvidia.submodule_search_locations or () if nvidia else ()
    folders = [str(folder) for root in roots for folder in sorted(Path(root).glob("*/lib"))]
    return {"cuda_major": major, "library_folders": ":".join(folders)}


def _driver_major() -> int:
    """The newest CUDA that the driver serves, or 0. Asking does not start the driver."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except (AttributeError, OSError):
        return 0
    return version.value // 1000
