def available(on_hand: int, reserved: int) -> int:
    """How many can still be sold."""
    return max(0, on_hand - reserved)
