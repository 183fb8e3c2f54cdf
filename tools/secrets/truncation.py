"""Keep the start of a long output without leaving half a secret at the cut."""

from backtrail.tools.secrets.masking import MAX_LENGTH, mask_bytes

_OVERHANG = 4 * MAX_LENGTH  # room for the longest secret, escaped


class Capture:
    """Holds a little more than `limit` bytes, so that a secret across the limit is seen whole."""

    def __init__(self, limit: int, data: bytes = b"") -> None:
        self.limit = limit
        self.kept = bytearray()
        self.size = 0
        self.add(data)

    def add(self, chunk: bytes) -> None:
        self.kept += chunk[: self.limit + _OVERHANG - len(self.kept)]
        self.size += len(chunk)

    @property
    def truncated(self) -> bool:
        return self.size > self.limit

    @property
    def overflowed(self) -> bool:
        return self.size > len(self.kept)

    def head(self) -> bytes:
        """Return the bytes as they came if they fit the limit, or else their masked start."""
        if not self.truncated:
            return bytes(self.kept)
        masked = mask_bytes(bytes(self.kept))
        return (masked[:-_OVERHANG] if self.overflowed else masked)[: self.limit]

    def text(self) -> str:
        notice = f"\n[cut: {self.size:,} bytes in all]" if self.truncated else ""
        return self.head().decode(errors="replace") + notice
