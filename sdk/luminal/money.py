"""Money is whole nano-dollars. These write it exactly."""

NANOUSD_PER_CENT = 10**7


def billionths(count: int) -> str:
    """With all nine decimals: nano-dollars as dollars, or nanoseconds as seconds."""
    whole, fraction = divmod(abs(count), 10**9)
    return f"{'-' * (count < 0)}{whole}.{fraction:09}"


def dollars(nanousd: int, places: int = 2) -> str:
    """With as many decimals as it takes, and at least `places`."""
    whole, fraction = billionths(abs(nanousd)).split(".")
    return f"{'-' * (nanousd < 0)}${whole}.{fraction.rstrip('0'):0<{places}}"
