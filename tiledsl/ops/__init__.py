"""Ready operators with torch's conventions, on torch tensors or NumPy arrays.

Each function launches a short kernel from a module of this package, which you can read, tune, export or copy.
"""

from tiledsl.ops import distributed as _distributed
from tiledsl.ops import functional as _functional
from tiledsl.ops.distributed import *  # noqa: F403
from tiledsl.ops.functional import *  # noqa: F403
from tiledsl.ops.options import set_options

__all__ = ["set_options"]
__all__ += _functional.__all__
__all__ += _distributed.__all__
