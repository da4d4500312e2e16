"""Import this before CuPy, and CuPy's calls to the CUDA runtime go to the simulator.

CuPy takes those functions from the table that cuda.bindings exports to other Cython modules, so
LD_PRELOAD does not reach them. Devices, streams, copies, graphs and CuPy's own pool then work.
Kernels do not.
"""

import ctypes
import sys

from cuda.bindings import cyruntime

from unfrag import _native

assert "cupy" not in sys.modules, "CuPy has already taken the real functions"

_runtime = ctypes.CDLL(str(_native.library_path().with_name("libunfrag_sim_runtime.so")))
for _name, _capsule in cyruntime.__pyx_capi__.items():
    if _function := getattr(_runtime, _name, None):
        ctypes.pythonapi.PyCapsule_SetPointer(ctypes.py_object(_capsule), _function)
