"""The cost model: a roofline of the tile IR, and an estimate of the core IR, pipe by pipe.

`workload` finds what a program does at a shape, without any constant; `estimate` prices that with a cost table.
"""

from tiledsl.codegen.cost.census import Counters, count
from tiledsl.codegen.cost.pricing import Estimate, estimate
from tiledsl.codegen.cost.roofs import Roofline, roofline
from tiledsl.codegen.cost.table import Costs, load_costs

__all__ = ["Costs", "Counters", "Estimate", "Roofline", "count", "estimate", "load_costs", "roofline"]
