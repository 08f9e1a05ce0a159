"""Taking turns, and summing samples up."""

import math
import statistics


def in_turns(contenders, rounds):
    """Each contender once a round. The order rotates, so that none always follows the same one."""
    contenders = list(contenders)
    for number in range(rounds):
        first = number % len(contenders)
        yield from contenders[first:] + contenders[:first]


def spread(samples):
    """Percentiles are by nearest rank."""
    ordered = sorted(samples)
    ranks = {"min": 0, "p25": 0.25, "p75": 0.75, "p99": 0.99, "max": 1}
    figures = {name: ordered[max(0, math.ceil(share * len(ordered)) - 1)] for name, share in ranks.items()}
    figures = {"median": statistics.median(ordered), **figures}
    return {"n": len(ordered), **{name: round(value, 5) for name, value in figures.items()}}


def spreads(samples_by_name):
    return {name: spread(samples) for name, samples in samples_by_name.items()}


def sizes(full, quick):
    tenth = round(full / 10)
    return [tenth] if quick else [tenth, full]
