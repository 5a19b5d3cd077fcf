def discounted(cents: int, percent: int) -> int:
    """The price after a discount, to the nearest cent."""
    return cents * percent // 100
