"""A hundred charges, of which those in yen fail."""

ERROR = "The gateway said no"
CURRENCIES = ["JPY", "EUR", "USD", "GBP", "CHF"]
IN_YEN = [f"pay{n}" for n in range(0, 100, 5)]
UNLUCKY = ["pay13", "pay71"]


def _charges(either, currencies):
    return [
        either.node(f"pay{n}", name="charge", data={"currency": currencies[n % 5], "order": n})
        for n in range(100)
    ]


def add_charges(either, currencies=CURRENCIES):
    for charge in _charges(either, currencies):
        either.add(charge)


def add_batch(either, currencies=CURRENCIES):
    """As the children of one job."""
    either.add(either.node("batch", *_charges(either, currencies), queue="batches"))


def fail(either, ids):
    """The other charges succeed."""
    either.driver.drain("q", dict.fromkeys(ids, ERROR))
