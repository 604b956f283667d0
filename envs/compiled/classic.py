"""Gymnasium's classic control tasks.

Two of them are chaotic, so the order and the precision of each operation are upstream's.
"""

import math
from typing import Any

import numpy as np

from oppg.envs.compiled.task import Array, Dynamics, Task, jitable, take_spare, uniform
from oppg.envs.observations import ObservationLayout

# The task's one option, and the number 2. Upstream squares with pow(), which now and then rounds
# differently from the product that the compiler makes of a literal `** 2`.
Settings = tuple[float, float]


def _task(dynamics: Dynamics, option: object, state_size: int) -> Task | None:
    if isinstance(option, int | float) and math.isfinite(option):
        return Task(dynamics, (float(option), 2.0), np.zeros(state_size))
    return None


@jitable
def _between(low: float, high: float, generator: int) -> float:
    return low + (high - low) * uniform(generator)


@jitable
def _clip(value: Any, low: Any, high: Any) -> Any:
    return low if value < low else high if value > high else value


@jitable
def _observe_state(state: Array, settings: Settings, observation: Array) -> None:
    for index in range(len(observation)):
        observation[index] = state[index]


@jitable
def _start_cart_pole(state: Array, settings: Settings, generator: int) -> None:
    for index in range(4):
        state[index] = _between(-0.05, 0.05, generator)


@jitable
def _advance_cart_pole(
    state: Array, settings: Settings, generator: int, action: float, steps: int
) -> tuple[float, bool]:
    pays_only_for_falling = settings[0]
    speed, angle, spin = state[1], state[2], state[3]
    cos, sin = math.cos(angle), math.sin(angle)
    pole_mass, mass, half_length, tick = 0.1, 1.1, 0.5, 0.02
    moment = pole_mass * half_length
    push = ((10.0 if action == 1 else -10.0) + moment * (spin * spin) * sin) / mass
    spin_rate = (9.8 * sin - cos * push) / (half_length * (4 / 3 - pole_mass * (cos * cos) / mass))
    state[0] += tick * speed
    state[1] += tick * (push - moment * spin_rate * cos / mass)
    state[2] += tick * spin
    state[3] += tick * spin_rate
    fell = abs(state[0]) > 2.4 or abs(state[2]) > 24 * math.pi / 360
    if pays_only_for_falling:
        return -1.0 if fell else 0.0, fell
    return 1.0, fell


def cart_pole(env: Any, layout: ObservationLayout) -> Task | None:
    dynamics = Dynamics(_start_cart_pole, _advance_cart_pole, _observe_state)
    return _task(dynamics, env._sutton_barto_reward, 4)


# The two angles and their speeds, or the rates at which those change.
Links = tuple[float, float, float, float]


@jitable
def _link_rates(links: Links, torque: float, two: float) -> Links:
    """For links of unit mass, length and inertia, balanced at their middles."""
    upper, lower, upper_spin, lower_spin = links
    cos, sin = math.cos(lower), math.sin(lower)
    inertia = 0.25 + (1.25 + cos) + 1 + 1
    coupling = 0.25 + 0.5 * cos + 1
    lower_load = 0.5 * 9.8 * math.cos(upper + lower - math.pi / 2)
    upper_load = (
        -0.5 * lower_spin**two * sin
        - lower_spin * upper_spin * sin
        + 1.5 * 9.8 * math.cos(upper - math.pi / 2)
        + lower_load
    )
    drive = torque + coupling / inertia * upper_load - 0.5 * upper_spin**two * sin - lower_load
    lower_rate = drive / (1.25 - coupling**two / inertia)
    return upper_spin, lower_spin, -(coupling * lower_rate + upper_load) / inertia, lower_rate


@jitable
def _moved(x: Links, time: float, rates: Links) -> Links:
    a, b, c, d = rates
    return x[0] + time * a, x[1] + time * b, x[2] + time * c, x[3] + time * d


@jitable
def _wrapped(angle: float) -> float:
    while abs(angle) > math.pi:
        angle -= math.copysign(2 * math.pi, angle)
    return angle


@jitable
def _advance_acrobot(
    state: Array, settings: Settings, generator: int, action: float, steps: int
) -> tuple[float, bool]:
    """The state is the observation, and then the two angles."""
    links = state[6], state[7], state[4], state[5]
    torque, two, tick = action - 1.0, settings[1], 0.2
    first = _link_rates(links, torque, two)
    second = _link_rates(_moved(links, tick / 2, first), torque, two)
    third = _link_rates(_moved(links, tick / 2, second), torque, two)
    fourth = _link_rates(_moved(links, tick, third), torque, two)
    runge_kutta = _moved(_moved(_moved(first, 2.0, second), 2.0, third), 1.0, fourth)
    upper, lower, upper_spin, lower_spin = _moved(links, tick / 6, runge_kutta)
    upper, lower = _wrapped(upper), _wrapped(lower)
    state[0], state[1] = math.cos(upper), math.sin(upper)
    state[2], state[3] = math.cos(lower), math.sin(lower)
    state[4] = _clip(upper_spin, -4 * math.pi, 4 * math.pi)
    state[5] = _clip(lower_spin, -9 * math.pi, 9 * math.pi)
    state[6], state[7] = upper, lower
    raised = -state[0] - math.cos(lower + upper) > 1
    return 0.0 if raised else -1.0, raised


def acrobot(env: Any, layout: ObservationLayout) -> Task:
    # The first observation is of NumPy's own float32 sines, which numba's do not always equal.
    def draw_spare(spare: Array, generator: np.random.Generator) -> None:
        env.np_random = generator
        spare[:6], _ = env.reset()
        spare[6:] = env.state[:2]

    dynamics = Dynamics(take_spare, _advance_acrobot, _observe_state)
    return Task(dynamics, (0.0, 2.0), np.zeros(8), draw_spare)


@jitable
def _start_pendulum(state: Array, settings: Settings, generator: int) -> None:
    state[0] = _between(-math.pi, math.pi, generator)
    state[1] = _between(-1.0, 1.0, generator)


@jitable
def _advance_pendulum(
    state: Array, settings: Settings, generator: int, action: float, steps: int
) -> tuple[float, bool]:
    gravity, two = settings
    angle, spin, tick = state[0], state[1], 0.05
    torque = np.float32(2 * _clip(action, -1.0, 1.0))
    from_upright = (angle + math.pi) % (2 * math.pi) - math.pi
    cost = from_upright**two + 0.1 * spin**two + np.float32(0.001) * torque ** np.float32(two)
    spin_rate = 3 * gravity / 2 * math.sin(angle) + np.float32(3) * torque
    state[1] = _clip(spin + spin_rate * tick, -8.0, 8.0)
    state[0] += state[1] * tick
    return -cost, False


@jitable
def _observe_pendulum(state: Array, settings: Settings, observation: Array) -> None:
    observation[0], observation[1] = math.cos(state[0]), math.sin(state[0])
    observation[2] = state[1]


def pendulum(env: Any, layout: ObservationLayout) -> Task | None:
    dynamics = Dynamics(_start_pendulum, _advance_pendulum, _observe_pendulum)
    return _task(dynamics, env.g, 2)


@jitable
def _start_car(state: Array, settings: Settings, generator: int) -> None:
    state[0], state[1] = _between(-0.6, -0.4, generator), 0.0


@jitable
def _roll_car(state: Array, speed: float, precision: Any) -> None:
    speed = _clip(precision(speed), precision(-0.07), precision(0.07))
    state[0] = _clip(precision(state[0] + speed), precision(-1.2), precision(0.6))
    state[1] = 0.0 if state[0] == precision(-1.2) and speed < 0 else speed


@jitable
def _advance_car(
    state: Array, settings: Settings, generator: int, action: float, steps: int
) -> tuple[float, bool]:
    goal_speed = settings[0]
    pull = (action - 1.0) * 0.001 - 0.0025 * math.cos(3 * state[0])
    _roll_car(state, state[1] + pull, np.float64)
    return -1.0, state[0] >= 0.5 and state[1] >= goal_speed


@jitable
def _advance_continuous_car(
    state: Array, settings: Settings, generator: int, action: float, steps: int
) -> tuple[float, bool]:
    goal_speed = np.float32(settings[0])
    force = _clip(action, -1.0, 1.0)
    # Upstream's state is float32 after the first step.
    phase = 3 * state[0] if steps == 1 else np.float32(3 * state[0])
    pull = np.float32(force) * np.float32(0.0015) - np.float32(0.0025 * math.cos(phase))
    _roll_car(state, state[1] + pull, np.float32)
    arrived = state[0] >= np.float32(0.45) and state[1] >= goal_speed
    return (100.0 if arrived else 0.0) - force * force * 0.1, arrived


def mountain_car(env: Any, layout: ObservationLayout) -> Task | None:
    dynamics = Dynamics(_start_car, _advance_car, _observe_state)
    return _task(dynamics, env.goal_velocity, 2)


def continuous_mountain_car(env: Any, layout: ObservationLayout) -> Task | None:
    dynamics = Dynamics(_start_car, _advance_continuous_car, _observe_state)
    return _task(dynamics, env.goal_velocity, 2)
