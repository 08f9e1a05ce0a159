"""Measuring stays within the node's budget, and a node with few jobs pays nothing for that in freshness."""

import pytest

from condor_tether.daemon.telemetry import pace


@pytest.mark.parametrize(("jobs", "pause"), [(1, 0), (4, 0), (8, 16), (26, 88), (256, 900)])
def test_more_than_a_few_jobs_share_about_one_sample_in_four_seconds(jobs, pause):
    assert pace.in_a_crowd(jobs) == pause


@pytest.mark.parametrize(("age", "pause"), [(1, 0.5), (100, 0.5), (1000, 5)])
def test_a_single_job_is_sampled_by_its_age(age, pause):
    assert pace.after_sample_alone(age) == pause


@pytest.mark.parametrize(("by_lineage", "share"), [(False, 0.002), (True, 0.02)])
def test_counting_large_and_small_jobs_takes_one_share_of_a_core_in_all(by_lineage, share):
    costs = [0.15, *[0.001] * 100]
    used = sum(cost / pace.after_census(86400, cost, len(costs), by_lineage) for cost in costs)
    assert used == pytest.approx(share)


def test_a_job_on_a_crowded_node_is_still_counted_while_it_grows():
    ages = [0]
    while ages[-1] < 30:
        ages.append(ages[-1] + pace.after_census(ages[-1], cost=0.01, parts=256, by_lineage=False))
    assert ages == [0, 0.5, 1, 2, 4, 8, 16, 32]
