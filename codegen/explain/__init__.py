"""Says where a kernel's time goes, and what to try next."""

from tiledsl.codegen.explain.explanation import Explanation, explain

__all__ = ["Explanation", "explain"]
