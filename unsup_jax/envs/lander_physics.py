"""A rigid hull on two hinged legs, over ground made of straight segments.

A point in the plane is a complex number, so that a rotation is a product. Units are metres,
kilograms and seconds. The sizes, masses and tolerances are those of Gymnasium's Box2D lander.
"""

import jax
import jax.numpy as jnp
import numpy as np

from unsup_jax.core.record import Record

DT = 1 / 50
PIXEL = 1 / 30
SEGMENT_WIDTH = 2.0

# Hull and legs together. Points are given from the hinge, where both legs meet the hull.
MASS, INERTIA, CENTRE_OF_MASS = 4.959, 0.9157, 0.0888j
MASSES = np.array([MASS, MASS, INERTIA], np.float32)
HULL = PIXEL * np.array([-14 + 17j, -17, -17 - 10j, -10j, 17 - 10j, 17, 14 + 17j], np.complex64)

LEG_SIDES = np.array([1, -1], np.float32)  # the first leg is the right one
SOLES = PIXEL * (20 * LEG_SIDES - 26j)
LEG_WIDTH, LEG_LENGTH = 4 * PIXEL, 16 * PIXEL
MIN_SPLAY, MAX_SPLAY = 0.347, 0.85
SPRING_TORQUE, SPRING_SPEED = 40.0, 0.3  # a motor that closes the leg, and gives way under load

FRICTION = 0.1414
# Shapes have a skin. They touch, come to rest, and collide within a step at these distances.
TOUCH_GAP, REST_GAP, IMPACT_GAP = 0.02, 0.015, 0.005
PUSH_OUT = 0.2  # the share of an overlap that one step undoes
SOLVER_ROUNDS = 6
STILL_SPEED, STILL_SPIN = 0.01, np.radians(2)


class Craft(Record):
    pose: jax.Array  # x and y of the centre of mass, and the angle
    velocity: jax.Array  # their rates
    splay: jax.Array  # each leg's angle outward from the hull
    support: jax.Array  # the ground's last impulse on each foot, across the surface
    grip: jax.Array  # and along it


def dot(a: jax.Array, b: jax.Array) -> jax.Array:
    return a.real * b.real + a.imag * b.imag


def cross(a: jax.Array, b: jax.Array) -> jax.Array:
    return a.real * b.imag - a.imag * b.real


def rotation(angle: jax.Array) -> jax.Array:
    return jax.lax.complex(jnp.cos(angle), jnp.sin(angle))


def hinge(craft: Craft) -> jax.Array:
    x, y, angle = craft.pose
    return jax.lax.complex(x, y) - CENTRE_OF_MASS * rotation(angle)


def hull(craft: Craft) -> jax.Array:
    return hinge(craft) + HULL * rotation(craft.pose[2])


def leg_rotations(craft: Craft) -> jax.Array:
    return rotation(craft.pose[2] + LEG_SIDES * craft.splay)


def soles(craft: Craft) -> jax.Array:
    return hinge(craft) + SOLES * leg_rotations(craft)


def segment_under(points: jax.Array, terrain: jax.Array) -> jax.Array:
    return jnp.clip((points.real / SEGMENT_WIDTH).astype(jnp.int32), 0, len(terrain) - 2)


def ground_under(points: jax.Array, terrain: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The ground's unit normal below each point, and the point's distance from it."""
    segment = segment_under(points, terrain)
    left, right = (heights.at[segment].get(mode="clip") for heights in (terrain, terrain[1:]))
    slope = (right - left) / SEGMENT_WIDTH
    upright = jax.lax.rsqrt(1 + slope**2)
    ground = left + slope * (points.real - SEGMENT_WIDTH * segment)
    return jax.lax.complex(-slope * upright, upright), (points.imag - ground) * upright


def hull_touches(craft: Craft, terrain: jax.Array) -> jax.Array:
    return ground_under(hull(craft), terrain)[1].min() < REST_GAP


def is_still(craft: Craft) -> jax.Array:
    vx, vy, spin = craft.velocity
    return (vx**2 + vy**2 < STILL_SPEED**2) & (jnp.abs(spin) < STILL_SPIN)


def push(craft: Craft, impulse: jax.Array, point: jax.Array) -> Craft:
    """The craft just after an impulse at a point, given from the hinge in the world's axes."""
    return craft.replace(velocity=craft.velocity + _wrench(craft, impulse, point) / MASSES)


def advance(craft: Craft, terrain: jax.Array, gravity: float) -> tuple[Craft, jax.Array]:
    """One step of semi-implicit Euler, and which feet touched the ground during it."""
    craft = craft.replace(velocity=craft.velocity + gravity * np.array([0, DT, 0]))
    feet, normal, gap = _feet(craft, terrain)
    sinks_to = gap + DT * _speeds(_wrench(craft, normal, feet), craft.velocity)
    craft = _resolve_contacts(craft, feet, normal, gap)
    touching = (gap < TOUCH_GAP) | (sinks_to < IMPACT_GAP)
    return craft.replace(pose=craft.pose + DT * craft.velocity), touching


def _wrench(craft: Craft, force: jax.Array, point: jax.Array) -> jax.Array:
    """A force's two components, and its torque about the centre of mass."""
    arm = point - CENTRE_OF_MASS * rotation(craft.pose[2])
    return jnp.stack([force.real, force.imag, cross(arm, force)], axis=-1)


def _speeds(wrenches: jax.Array, velocity: jax.Array) -> jax.Array:
    """How fast each foot moves along a unit force, given that force's wrench."""
    return (wrenches * velocity).sum(axis=1)


def _kick(wrenches: jax.Array, impulses: jax.Array) -> jax.Array:
    """The change in velocity from an impulse on each foot."""
    return (wrenches[0] * impulses[0] + wrenches[1] * impulses[1]) / MASSES


def _feet(craft: Craft, terrain: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each leg's lowest corner (from the hinge), the ground's normal there, and the gap to it."""
    normal, sole_gap = ground_under(soles(craft), terrain)
    turn = leg_rotations(craft)
    across = -jnp.sign(dot(turn, normal)) * LEG_WIDTH / 2
    along = jnp.where(cross(turn, normal) < 0, LEG_LENGTH, 0)
    corner = (across + 1j * along) * turn
    return SOLES * turn + corner, normal, sole_gap + dot(corner, normal)


def _resolve_contacts(craft: Craft, feet: jax.Array, normal: jax.Array, gap: jax.Array) -> Craft:
    """Apply the impulses that keep the feet out of the ground, and move the legs.

    Support and grip are improved in turn, starting from the last step's. The legs are so light
    that each only caps its foot's support at what the spring can bear, and splays under the rest.
    """
    tangent = -1j * normal
    up, along = _wrench(craft, normal, feet), _wrench(craft, tangent, feet)
    up_mobility, along_mobility = _speeds(up, up / MASSES), _speeds(along, along / MASSES)
    least_rise = (REST_GAP - gap) * jnp.where(gap > REST_GAP, 1 / DT, PUSH_OUT / DT)

    # How a foot moves as its leg splays. Right under the hinge it cannot rise, so the leg is rigid.
    lift = jnp.maximum(LEG_SIDES * cross(feet, normal), 0.1)
    slide = LEG_SIDES * cross(feet, tangent)
    closing = jnp.maximum(-SPRING_SPEED, (MIN_SPLAY - craft.splay) / DT)
    to_stop = (MAX_SPLAY - craft.splay) / DT
    # In Box2D the hull feels a foot's landing only from the next step on.
    spring = jnp.where(gap < TOUCH_GAP, SPRING_TORQUE * DT, 0)

    def improve(_: int, guess: Craft) -> Craft:
        sinking = least_rise - _speeds(up, guess.velocity)
        if_held = guess.support + (sinking - lift * closing) / up_mobility
        if_stopped = guess.support + (sinking - lift * to_stop) / up_mobility
        bearable = (spring - slide * guess.grip) / lift
        support = jnp.maximum(jnp.clip(bearable, if_stopped, if_held), 0)
        velocity = guess.velocity + _kick(up, support - guess.support)
        splay_rate = jnp.clip((least_rise - _speeds(up, velocity)) / lift, closing, to_stop)

        # Both feet resist the same slip, so each takes half of it.
        slip = _speeds(along, velocity) + slide * splay_rate
        limit = FRICTION * support
        grip = jnp.clip(guess.grip - slip / (2 * along_mobility), -limit, limit)
        velocity += _kick(along, grip - guess.grip)
        return Craft(craft.pose, velocity, craft.splay + DT * splay_rate, support, grip)

    velocity = craft.velocity + _kick(up, craft.support) + _kick(along, craft.grip)
    return jax.lax.fori_loop(0, SOLVER_ROUNDS, improve, craft.replace(velocity=velocity))
