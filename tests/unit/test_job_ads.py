"""Whatever bob puts into his job's ad, it is read as text or not at all, and alice's slot reads as before."""

import itertools

import pytest

from arbitrary import texts
from condor_tether import codec
from condor_tether.condor import queries, startd
from condor_tether.condor.bindings import classad
from condor_tether.condor.literals import Ad
from condor_tether.ownership.model.records import Job

READ = """MyAddress AllRemoteHosts JobCurrentStartDate LastRemoteHost ParallelShutdownPolicy KillSig JobMaxVacateTime
JobLeaseDuration CumulativeRemoteUserCpu ChirpTetherEarlierCpu SuccessCheckpointExitCode JobUniverse Name
RequestCpus RequestMemory RemoteWallClockTime ChirpTetherUsageByNode""".split()  # noqa: SIM905
WORDS = [
    b'; User = "alice@pool"; ',
    b'\n[ MyType = "Machine" ]\n',
    b"9" * 5000,
    b"1E+999",
    b"nan",
    b" * ",
    b"SIG",
    b"7",
]


def slot(number, user, **attributes):
    """As HTCondor prints it. The values are the sources of expressions."""
    name = f'GlobalJobId = "head#{number}.0#1"'
    machine = f'[ MyType = "Machine"; Name = "slot{number}@n1"; {name}; MachineMaxVacateTime = 10 * 60 ]'
    job = classad.ClassAd(f'[ MyType = "Slot.Claim"; {name}; ClusterId = {number}; ProcId = 0; User = "{user}@pool" ]')
    job.update({name: classad.ExprTree(source) for name, source in attributes.items()})
    return f"{classad.ClassAd(machine)!r}\n,\n{job!r}\n,\n"


def quoted(text, quote='"'):
    return quote + "".join(f"\\{byte:03o}" for byte in text.replace(b"\0", b"") or b"a") + quote


def bobs_job(**attributes):
    bobs, alices = startd.read(slot(1, "bob", **attributes) + slot(2, "alice"), "")
    assert alices == startd.read(slot(2, "alice"), "")[0]
    assert (bobs.job.user, alices.job.user) == ("bob@pool", "alice@pool")
    assert codec.decode(Job, codec.loads(codec.dumps(bobs.job))) == bobs.job
    return bobs.job


def test_arbitrary_values():
    for name, text in zip(itertools.cycle(READ), texts(300, *WORDS, longest=6000)):
        string, identifier = quoted(text), quoted(text, "'")
        for source in (string, identifier, f"[ {identifier} = {string}; User = {{ [ User = 1 ] }} ][{string}]"):
            job = bobs_job(
                **{"JobUniverse": "11", "RemoteWallClockTime": "9", "AllRemoteHosts": '"slot1@n1"', name: source}
            )
            assert all(word.isascii() and word.isprintable() for word in (job.previous_slot, *job.slots))


def test_arbitrary_lines_and_strings():
    for text in texts(300, *WORDS, b"[ A = ", b" ]", b'"'):
        ad = Ad(text.decode(errors="replace"))
        assert ad.word("A").isascii() and (ad.number("A") or 0) < 2**63
        if text := text.replace(b"\0", b""):
            real = classad.ClassAd(f"[ A = {quoted(text)}; B = 1 ]")
            assert len(Ad(repr(real)).word("A")) == len(text)
            assert repr(classad.ClassAd(Ad(repr(real)).only_literals()).lookup("A")) == repr(real.lookup("A"))
            assert queries.plain(real, ["A", "B"]) in ({"B": 1}, {"A": text.decode(errors="replace"), "B": 1})


@pytest.mark.parametrize(
    ("source", "grace", "lease"),
    [
        ("30", 30, 30),
        ("2 * 60", 120, 120),
        ("45.5", 45, 45),
        ("7200", 600, 7200),
        ("undefined", None, 2400),
        ("RequestMemory / 2", 600, startd.UNKNOWN_LEASE),
    ],
)
def test_a_time_that_is_an_expression_counts_as_the_longest(source, grace, lease):
    job = bobs_job(JobMaxVacateTime=source, JobLeaseDuration=source)
    assert (job.grace, job.lease) == (grace, lease)
