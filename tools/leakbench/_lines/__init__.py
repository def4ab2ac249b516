"""How much memory each source line needs and keeps."""

from .profile import profile_lines, why_no_lines
from .rows import LineMemory

__all__ = ["LineMemory", "profile_lines", "why_no_lines"]
