"""A rate in the config's syntax: "100/10s", "10/min", "15000/day"."""

import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator

_SECONDS_PER_UNIT = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_SECONDS_PER_UNIT |= {"h": 3600, "hour": 3600, "d": 86400, "day": 86400}
_RATE_PATTERN = re.compile(r"\s*([1-9]\d*)\s*(?:/|per)\s*([1-9]\d*)?\s*([a-z]+?)s?\s*")


@dataclass(frozen=True, slots=True)
class Rate:
    count: int
    period_seconds: int

    @property
    def burst_count(self) -> int:
        """How many outbound requests may be sent at once: 5% of `count`."""
        return max(1, self.count // 20)

    @property
    def interval_seconds(self) -> float:
        """The spacing of further requests, which spreads 90% of `count` over the period. 5% allows for clock skew."""
        return self.period_seconds / (self.count * 0.9)

    @classmethod
    def parse(cls, text: str) -> Rate:
        match = _RATE_PATTERN.fullmatch(text.lower())
        if not match or match[3] not in _SECONDS_PER_UNIT or text.rstrip().lower().endswith("ms"):
            raise ValueError('write a rate such as "100/10s", "10/min" or "15000/day"')
        return cls(int(match[1]), int(match[2] or 1) * _SECONDS_PER_UNIT[match[3]])


def _validate_rate(text: str) -> str:
    Rate.parse(text)
    return text


RateString = Annotated[str, AfterValidator(_validate_rate)]
