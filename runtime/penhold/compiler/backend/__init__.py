"""The back end: from graphs to one card's programs, constants and memory plan."""

from penhold.compiler.backend.image import build, demands
from penhold.compiler.backend.options import BackendOptions

__all__ = ["BackendOptions", "build", "demands"]
