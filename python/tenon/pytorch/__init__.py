"""Tenon as a compiler for PyTorch. Unlike the rest of the package, this needs `torch`.

compiled = torch.compile(module, backend="tenon")
"""

from tenon.pytorch.dynamo import EagerFallbackWarning, backend

__all__ = ["EagerFallbackWarning", "backend"]
