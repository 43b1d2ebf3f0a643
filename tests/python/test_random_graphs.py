"""A few seeds of `./dev fuzz-models`."""

import pytest
import random_flows
from random_graphs import family_of, faults_of


@pytest.mark.parametrize("seed", range(40))
def test_compiled_graphs_keep_the_rules(seed):
    assert faults_of(seed) == []


@pytest.mark.parametrize("first", range(40, 240, 50))
def test_the_passes_keep_the_rules(first):
    for seed in range(first, first + 50):
        if family_of(seed) == "small":
            assert faults_of(seed, "interp") == [], f"seed {seed}"


@pytest.mark.parametrize(("target", "seeds"), [("interp", range(100)), ("cpu", range(100, 110))])
def test_graphs_with_a_flow_are_exact(target, seeds):
    for seed in seeds:
        assert random_flows.faults_of(seed, target) == [], f"seed {seed}"
