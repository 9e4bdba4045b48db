"""Answers each JSON line of standard input as Python's decimal, hashlib, hmac and uuid do."""

import decimal
import hashlib
import hmac
import json
import sys
import uuid
from decimal import Decimal

# Enough digits that no case is rounded before it is asked to be.
decimal.getcontext().prec = 5000
MOST_DIGITS = 1000


def plain(number: Decimal) -> str | None:
    """Its digits with no exponent and no negative zero, or None if they are too many."""
    text = format(number.copy_abs() if number.is_zero() else number, "f")
    return text if sum(character.isdigit() for character in text) <= MOST_DIGITS else None


def rounded(number: Decimal, places: int, mode: str) -> Decimal:
    return number.quantize(Decimal(1).scaleb(-places), rounding=mode)


def exact_quotient(a: Decimal, b: Decimal) -> Decimal:
    with decimal.localcontext() as context:
        context.traps[decimal.Inexact] = True
        return a / b


def calculate(case):
    a, b, places = Decimal(case["a"]), Decimal(case["b"]), case["places"]
    operations = {
        "add": lambda: a + b,
        "sub": lambda: a - b,
        "mul": lambda: a * b,
        "div": lambda: exact_quotient(a, b),
        "div_away": lambda: rounded(a / b, places, decimal.ROUND_HALF_UP),
        "div_even": lambda: rounded(a / b, places, decimal.ROUND_HALF_EVEN),
        "round_away": lambda: rounded(a, places, decimal.ROUND_HALF_UP),
        "round_even": lambda: rounded(a, places, decimal.ROUND_HALF_EVEN),
        "abs": lambda: abs(a),
        "min": lambda: min(a, b),
        "max": lambda: max(a, b),
        "sum": lambda: sum([a, b, a], Decimal(0)),
    }
    try:
        return plain(operations[case["op"]]())
    except (decimal.Inexact, decimal.DivisionByZero, decimal.InvalidOperation):
        return None


def digest(case):
    text, key = case["text"], case["key"]
    return {
        "sha": hashlib.sha256(text.encode()).hexdigest(),
        "raw": hashlib.sha256(bytes.fromhex(case["hex"])).hexdigest(),
        "mac": hmac.new(key.encode(), text.encode(), hashlib.sha256).hexdigest(),
        "url": str(uuid.uuid5(uuid.NAMESPACE_URL, text)),
        "dns": str(uuid.uuid5(uuid.NAMESPACE_DNS, text)),
        "own": str(uuid.uuid5(uuid.UUID(case["namespace"]), text)),
    }


def store(case):
    """The fewest bytes that hold an amount of cents in two's complement, in hex."""
    cents = int(Decimal(case["amount"]).scaleb(2))
    size = (cents + (cents < 0)).bit_length() // 8 + 1
    return cents.to_bytes(size, "big", signed=True).hex()


for line in sys.stdin.buffer:
    question = json.loads(line)
    answer = calculate if "op" in question else store if "amount" in question else digest
    print(json.dumps(answer(question)))
