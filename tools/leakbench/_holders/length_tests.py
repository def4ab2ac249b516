"""See whether the code compares a container's length with a number, as a buffer's code does.

That the trimming works cannot be read off the code, so this never makes a verdict `clean`.
"""

from collections.abc import Collection
from types import CodeType, FrameType

from .roots import instructions_on, operands_of


class LengthTests:
    def __init__(self) -> None:
        self.files: set[str] = set()  # of the lines that have added to the container
        self._read: set[tuple[CodeType, int]] = set()
        self._testing: set[CodeType] = set()
        self._numbers: list[tuple[CodeType, int]] = []

    @property
    def limit(self) -> int:
        return min((n for code, n in self._numbers if code in self._testing), default=0)

    def read(self, frame: FrameType, ids: Collection[int], length: int) -> None:
        """Call before a line runs. `ids` are those of the container and its owners."""
        code, line = frame.f_code, frame.f_lineno
        if code.co_filename not in self.files or (code, line) in self._read:
            return
        self._read.add((code, line))
        instructions = instructions_on(code, line)
        operands, kinds = (
            operands_of(frame, instructions),
            {instruction.opname for instruction in instructions},
        )
        numbers = [
            abs(operand)
            for operand in operands
            if type(operand) in (int, float) and abs(operand) < 2**63
        ]
        has_len = any(operand is len for operand in operands)
        has_modulo = any(
            instruction.argrepr in ("%", "%=") or "MODULO" in instruction.opname
            for instruction in instructions
        )
        is_comparison = has_len and "COMPARE_OP" in kinds and not has_modulo
        is_cut = any("SLICE" in kind for kind in kinds) and not any(
            "CALL" in kind for kind in kinds
        )
        is_test = (is_comparison or is_cut) and any(id(operand) in ids for operand in operands)
        if is_test and max(numbers, default=0) >= length:
            self._testing.add(code)
        # A ring compares the length with its position, and has its size where that wraps round.
        if is_test or (has_modulo and not has_len):
            self._numbers += [(code, int(number)) for number in numbers if number > length + 1]
