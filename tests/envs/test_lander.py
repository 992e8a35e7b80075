"""Our lander beside Gymnasium's."""

from importlib.util import find_spec

import gymnasium
import jax
import numpy as np
import pytest

import unsup_jax as uj
from unsup_jax.envs import lander, lander_physics

pytestmark = pytest.mark.xdist_group("envs")  # one worker compiles the shared programs
ENV, PARAMS = uj.envs.make("LunarLander-v3")
KEY = jax.random.key(0)
step = jax.jit(ENV.step_env)
needs_box2d = pytest.mark.skipif(
    not find_spec("Box2D"), reason="Box2D has no build for this Python"
)


def twin(box2d):
    """Our state for where Gymnasium's lander is now."""
    hull, (right, left) = box2d.lander, box2d.legs
    centre = complex(*hull.position) + lander_physics.CENTRE_OF_MASS * np.exp(1j * hull.angle)
    state = ENV.reset(KEY, PARAMS)[1]
    craft = state.craft.replace(
        pose=np.float32([centre.real, centre.imag, hull.angle]),
        velocity=np.float32([*hull.linearVelocity, hull.angularVelocity]),
        splay=np.float32([right.angle - hull.angle, hull.angle - left.angle]),
    )
    heights = [box2d.sky_polys[0][0][1]] + [sky[1][1] for sky in box2d.sky_polys]
    return state.replace(craft=craft, terrain=np.float32(heights))


def released(x=0.0, height=0.0, velocity=(0, 0), angle=0.0):
    """Gymnasium's lander with its legs closed, let go at a place above the pad."""
    box2d = gymnasium.make("LunarLander-v3").unwrapped
    box2d.reset(seed=0)
    for _ in range(30):
        box2d.step(lander.IDLE)
    hinge, turn = complex(*box2d.lander.position), angle - box2d.lander.angle
    for body in box2d.lander, *box2d.legs:
        offset = (complex(*body.position) - hinge) * np.exp(1j * turn)
        body.position = 10 + x + offset.real, 3.95 + height + offset.imag
        body.angle += turn
        body.linearVelocity, body.angularVelocity = velocity, 0
    box2d.step(lander.IDLE)
    return box2d


@needs_box2d
@pytest.mark.parametrize("name", ["heuristic", "random", "no action"])
def test_reference_policies_score_alike(name):
    from experiments.lander_fidelity import play_box2d, play_ours, reference_policies

    policy = reference_policies()[name]
    ours, theirs = play_ours(policy, 400), play_box2d(policy, 200)
    assert ours.returns.mean() == pytest.approx(theirs.returns.mean(), abs=20)
    assert ours.lengths.mean() == pytest.approx(theirs.lengths.mean(), rel=0.15)
    assert ours.landed.mean() == pytest.approx(theirs.landed.mean(), abs=0.05)


@needs_box2d
def test_starts_and_terrain_are_distributed_alike():
    box2d = gymnasium.make("LunarLander-v3").unwrapped
    theirs = [(*box2d.reset(seed=seed)[0], *twin(box2d).terrain) for seed in range(400)]
    observations, states = jax.vmap(ENV.reset)(jax.random.split(KEY, 400))
    ours = np.hstack([observations, states.terrain])
    spread = np.std(theirs, axis=0)
    np.testing.assert_allclose(ours.std(axis=0), spread, rtol=0.15, atol=1e-4)
    assert (np.abs(ours.mean(axis=0) - np.mean(theirs, axis=0)) < 0.25 * spread + 1e-3).all()


class FixedScatter:
    """Stands in for Gymnasium's generator, so that both engines scatter alike."""

    def __init__(self, key):
        self.numbers = iter(jax.random.uniform(key, (2,), minval=-1, maxval=1).tolist())

    def uniform(self, low, high):
        return next(self.numbers)


@needs_box2d
@pytest.mark.parametrize("angle", [0.0, 0.7, -2.0])
@pytest.mark.parametrize("action", range(4))
def test_a_step_in_flight_gives_the_same_observation_and_reward(action, angle):
    box2d = released(x=1, height=5, velocity=(1, -2), angle=angle)
    observation, _, reward, *_ = step(KEY, twin(box2d), action, PARAMS)
    box2d.np_random = FixedScatter(KEY)
    expected, expected_reward, *_ = box2d.step(action)
    np.testing.assert_allclose(observation, expected, atol=2e-3)
    assert reward == pytest.approx(expected_reward, abs=0.1)


@needs_box2d
@pytest.mark.parametrize(
    ("release", "ending"),
    [
        ({"height": 0.1}, 100),
        ({"height": 0.1, "velocity": (0, -0.6)}, 100),
        ({"height": 0.1, "angle": 0.05}, 100),
        ({"height": 0.1, "velocity": (1, 0), "x": -0.5}, 100),
        ({"height": 0.1, "velocity": (0, -4)}, -100),
        ({"height": 1.0, "angle": 3.0}, -100),
        ({"height": 7.0, "velocity": (5, 0), "x": 9.0}, -100),
    ],
    ids=["soft", "springs give", "one leg first", "slides", "too hard", "upside down", "leaves"],
)
def test_a_drop_ends_alike(release, ending):
    box2d = released(**release)
    state, ours, theirs = twin(box2d), [], []
    while not (ours and ours[-1][2]) and len(ours) < 300:
        observation, state, reward, terminated, _ = step(KEY, state, lander.IDLE, PARAMS)
        ours.append((observation, reward, terminated))
    while not (theirs and theirs[-1][2]) and len(theirs) < 300:
        theirs.append(box2d.step(lander.IDLE))

    assert ours[-1][1] == theirs[-1][1] == ending
    # Box2D lands one leg before the other even from a level drop, and so slides for longer.
    assert len(ours) == pytest.approx(len(theirs), abs=35 if ending > 0 else 2)
    if ending > 0:
        np.testing.assert_allclose(ours[-1][0], theirs[-1][0], atol=0.015)
