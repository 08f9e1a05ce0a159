"""The targets, and whether a run's figures meet them. Each is judged at the largest size that was measured."""


def largest(figures):
    size = max(figures, key=int)
    return size, figures[size]


def _ratio(spreads, one, other, statistic="median"):
    return spreads[one][statistic] / spreads[other][statistic]


def _login(figures):
    yield "a job's login, against stock", _ratio(figures["job"], "tether", "stock"), "<=", 1.08
    yield "a job's login, against Slurm", _ratio(figures["job"], "tether", "slurm"), "<=", 1
    for kind, source in (("no_job_from_worker", "a worker"), ("no_job_from_submit_host", "the submit host")):
        yield f"no job's login from {source}, against stock", _ratio(figures[kind], "tether", "stock"), "<=", 1.02
    yield "root's login, against stock", _ratio(figures["root"], "tether", "stock"), "<=", 1.02


def _wrapper(figures):
    yield "the wrapper, against a bare Python", _ratio(figures, "tether", "python"), "<=", 1.5


def _throughput(figures):
    rates, lean = figures["jobs_a_second"], "tether"
    if "tether_without_hooks" in rates:
        lean = "tether_without_hooks"
        yield "rate of empty jobs, against hooks that do nothing", _ratio(rates, "tether", "empty_hooks"), ">=", 0.9
        yield "starts that were put off by a second, with the hooks", figures["starts_put_off"]["tether"], "<=", 0
    yield "rate of empty jobs without hooks, against stock", _ratio(rates, lean, "stock"), ">=", 0.95
    yield "the same, against Slurm", _ratio(rates, lean, "slurm"), ">=", 1


def _startd(figures):
    yield f"percent of the startd's time in answers, {figures['slots']} slots", figures["percent_answering"], "<=", 2


def _ending(figures):
    yield "seconds to the last rank's end, 99th percentile", figures["tether"]["p99"], "<=", 0.25
    yield "the same, against Slurm", _ratio(figures, "tether", "slurm", "p99"), "<=", 1
    yield "its median, against Slurm", _ratio(figures, "tether", "slurm"), "<=", 0.6


def _burst(figures):
    size, at = largest(figures)
    for fate in ("failed", "misattributed"):
        yield f"{fate}, of {size} logins at once", at["tether"][fate], "<=", 0


def _kill(figures):
    size, at = largest(figures)
    for way, manner in (("tether", "obey"), ("tether_ignoring_sigterm", "ignore")):
        ratio = _ratio(at["seconds"], way, "cgroup_kill")
        yield f"ending {size} processes that {manner} SIGTERM, against cgroup.kill", ratio, "<=", 2


def _idle(figures):
    for manner in ("asleep", "awake"):
        at = figures[manner]
        yield f"percent of a core, idle with {at['runs']} runs {manner}", at["percent_of_core"], "<=", 0.2
        yield f"megabytes, idle with {at['runs']} runs {manner}", at["peak_mb"], "<=", 50


def _watchers(figures):
    size, at = largest(figures)
    yield f"seconds until {size} watchers are told, at worst", at["all_told"]["max"], "<=", 1
    yield "queries to the schedd or collector meanwhile", at["queries"], "<=", 0


def _cases(figures):
    for fate, what in (("leaked", "leaked"), ("wrongly_ended", "wrongly ended")):
        yield f"{what}, in all cases", sum(case["tether"][fate] for case in figures.values()), "<=", 0


def _sessions(figures):
    (few, at_few), (many, at_many) = sorted((int(size), at) for size, at in figures.items())
    ratio = at_many["seconds"]["tether"]["median"] / at_few["seconds"]["tether"]["median"]
    yield f"{many} sessions at once on one master, against {few}", ratio, "<=", 1.2 * many / few
    yield "of those, not in their job", at_many["misattributed"] + at_few["misattributed"], "<=", 0


TARGETS = {
    "login": _login,
    "sessions": _sessions,
    "wrapper": _wrapper,
    "throughput": _throughput,
    "ending": _ending,
    "burst": _burst,
    "kill": _kill,
    "startd": _startd,
    "idle": _idle,
    "watchers": _watchers,
    "cases": _cases,
}


def verdicts(figures):
    for name in filter(figures.__contains__, TARGETS):
        for what, value, relation, bound in TARGETS[name](figures[name]):
            holds = value <= bound if relation == "<=" else value >= bound
            yield f"{'holds ' if holds else 'MISSED'} {value:7.3g} {relation} {bound:<5g} {what}"
