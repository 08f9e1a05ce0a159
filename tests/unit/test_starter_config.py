"""What the shipped config asks of a starter."""

from pathlib import Path

from condor_tether.condor import attributes, job_usage, summary
from condor_tether.ownership.model.records import Attempt, Usage
from unit.rig import JOB


def test_b16_the_config_makes_room_for_each_of_our_job_attributes():
    ours = len(
        {
            *attributes.of_attempt(Attempt("id", JOB, "a"), {"a": Usage(ssh_seconds=1, ended=1)}),
            summary.ATTRIBUTE,
            job_usage.ATTRIBUTE,
        }
    )
    config = (Path(__file__).parents[2] / "condor_config.d/tether.conf").read_text()
    assert f"_MAX_ATTRS)) + {ours}\n" in config
    assert f"_MAX_ATTRS) + {len(attributes.stock_usage(JOB, dict(a=Usage()), (0, 0)))}\n" in config
