"""Which faults a seed has, and how often. Each seed leaves some out, so that rare ones show."""

from collections import Counter

RATES = {
    # For each step of a process:
    "crash": 0.012,
    "freeze": 0.012,
    "drain": 0.004,
    # For each request to the log:
    "outage": 0.02,
    "late append": 0.08,
    "lost ack": 0.08,
    "disconnect": 0.03,
    # For each signal, question, wake-up, commit, request to a tool or model, or resolution:
    "lost signal": 0.5,
    "wrong presence": 0.5,
    "duplicate wake-up": 0.5,
    "meddling": 0.3,
    "tool trouble": 0.5,
    "model trouble": 0.3,
    "careless person": 0.5,
}
_MOST_OF_A_KIND = 6


class Faults:
    def __init__(self, random):
        self._random = random
        self._rates = {kind: rate for kind, rate in RATES.items() if random.random() < 0.6}
        self.struck = Counter()

    def strikes(self, kind):
        rate = self._rates.get(kind)
        if not rate or self._random.random() >= rate:
            return False
        self.struck[kind] += 1
        if self.struck[kind] == _MOST_OF_A_KIND:
            del self._rates[kind]
        return True

    def stop(self):
        self._rates.clear()

    def moment(self):
        """Short delays come in whole ticks, so that things often happen at the same instant."""
        return int(self._random.random() * 4) / 1024

    def age(self):
        """Long enough, at times, for a timeout to pass or another worker to take over."""
        return self._random.choice((0.01, 0.3, 1.5, 3, 7))
