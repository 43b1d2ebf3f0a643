"""Random operators have the right distributions, and a seed alone decides what they draw."""

import math

import numpy as np
import pytest
from dynamic_models import parsed

import tilewright as tw

COUNT = 100_000
# Of the greatest gap between two distribution functions. Chance passes it once in 10^8 times.
MOST_GAP = 3.1 / math.sqrt(COUNT)
NOISE = parsed("""(float[n, 100] x) => (float[] normal, float[] other, double[] uniform) {
    normal = RandomNormalLike<mean = 1.0, scale = 3.0>(x)
    other = RandomNormalLike(x)
    uniform = RandomUniformLike<dtype = 11, low = -2.0, high = 6.0>(x)
}""")
ZEROS = np.zeros((COUNT // 100, 100), np.float32)


def gap_to_uniform(shares):
    return np.abs(np.sort(shares, None) - np.linspace(0, 1, COUNT)).max()


def test_the_distributions_are_right_and_independent():
    normal, other, uniform = tw.compile(NOISE)(ZEROS, seed=1)
    assert gap_to_uniform((uniform + 2) / 8) < MOST_GAP
    assert gap_to_uniform(np.vectorize(math.erfc)((1 - normal) / 3 / math.sqrt(2)) / 2) < MOST_GAP
    series = [x.ravel() for x in (normal, other, uniform, np.roll(other, 1), np.roll(other, 1, 0))]
    assert np.abs(np.corrcoef(series) - np.eye(len(series))).max() < 2 * MOST_GAP


def test_only_the_seed_decides(tmp_path, device):
    model, x = tw.compile(NOISE, sizes={"n": (1, 1000)}), ZEROS[:30]
    model.export(tmp_path / "libnoise.so")
    first = model.run({"x": x}, seed=2**64 - 1)["uniform"]
    others = [
        tw.compile(NOISE, **options)
        for options in ({"threads": 1}, {"target": "interp"}, {"target": device})
    ]
    for other in model, tw.load(tmp_path / "libnoise.so"), *others:
        np.testing.assert_array_equal(other(x, seed=2**64 - 1)[2], first)
    draws = [first, model(x, seed=0)[2], model(x)[2], model(x)[2]]
    assert np.unique(draws).size == 4 * x.size
    with pytest.raises(tw.Error, match="seed is out of range"):
        model(x, seed=-1)


def test_each_trip_of_a_loop_draws_afresh():
    model = parsed("""(int64 n) => (double[] y) {
        y = Loop(n, ) <body = b (int64 i, bool go) => (bool more, double[4] each) {
            more = Identity(go)
            each = RandomUniform<shape = [4], dtype = 11>()
        }>
    }""")
    assert np.unique(tw.compile(model)(50, seed=3)).size == 200


def test_classes_and_coins_follow_their_chances():
    model = parsed(f"""(float[1, 4] logits, float[{COUNT}] p) => (int32[] classes, float[] coins) {{
        classes = Multinomial<sample_size = {COUNT}>(logits)
        coins = Bernoulli(p)
    }}""")
    logits = np.float32([[math.log(5), -np.inf, 0, math.log(4)]])
    classes, coins = tw.compile(model)(logits, np.full(COUNT, 0.3, np.float32), seed=4)
    np.testing.assert_allclose(np.bincount(classes[0]) / COUNT, [0.5, 0, 0.1, 0.4], atol=MOST_GAP)
    assert 1 not in classes
    assert abs(coins.mean() - 0.3) < MOST_GAP
