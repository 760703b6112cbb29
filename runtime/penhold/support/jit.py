"""How numba compiles the parts of a kernel. Only a kernel's own modules import this, and only
`machine_code` imports those. numba cannot type a call whose result `:=` names."""

from collections.abc import Callable
from typing import Any

import numba

Record = Any  # one element of a structured array, which numba passes by reference

_TYPES = {"p": numba.types.voidptr, "i": numba.int64, "d": numba.float64}

# The kernels allocate nothing, so they do without numba's reference counting.
_INNER: dict[str, Any] = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
}
routine = numba.njit(**_INNER)  # called only from a kernel
helper = numba.njit(forceinline=True, **_INNER)
inline = numba.njit(inline="always", **_INNER)  # compiles sooner, round a call of a large routine


def kernel(arguments: str) -> Callable[[Callable[..., int]], Any]:
    """Compile a function that `machine_code.load` is given these `arguments` for."""
    return numba.cfunc(numba.int64(*map(_TYPES.get, arguments)), error_model="numpy")
