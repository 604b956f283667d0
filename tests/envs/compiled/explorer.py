"""A scripted MiniGrid player. It walks up to things and uses them, so it often wins or loses."""

from collections import deque

from minigrid.core.actions import Actions

STEPS = [(1, 0), (0, 1), (-1, 0), (0, -1)]


def routes(env):
    """For each cell that the agent can come to face, the fewest actions that do it."""
    start = (*map(int, env.agent_pos), int(env.agent_dir))
    found, seen, queue = {}, {start}, deque([(start, ())])
    while queue:
        (x, y, facing), route = queue.popleft()
        ahead = x + STEPS[facing][0], y + STEPS[facing][1]
        found.setdefault(ahead, route)
        moves = {Actions.left: (x, y, (facing - 1) % 4), Actions.right: (x, y, (facing + 1) % 4)}
        thing = env.grid.get(*ahead)
        if thing is None or (thing.type == "door" and thing.is_open):
            moves[Actions.forward] = (*ahead, facing)
        for action, pose in moves.items():
            if pose not in seen:
                seen.add(pose)
                queue.append((pose, (*route, action)))
    return found


def uses(env, thing):
    """The actions worth trying on `thing`, each with its weight."""
    held = env.carrying
    if thing is None:
        return {Actions.drop: 0.5} if held else {}
    if thing.type == "door":
        stuck = thing.is_locked and not (held and (held.type, held.color) == ("key", thing.color))
        if stuck:
            return {Actions.toggle: 3 if held else 0.1}  # wrong keys must be tried too
        return {Actions.toggle: 0.1 if thing.is_open else 50}
    if thing.type in ("key", "ball", "box"):
        wanted = thing is getattr(env, "obj", None)
        pickup = 0.1 if held else 50 if wanted else 5 if thing.type == "key" else 2
        return {Actions.pickup: pickup, Actions.toggle: 20 if thing.contains else 0.1}
    return {"goal": {Actions.forward: 50}, "lava": {Actions.forward: 5}}.get(thing.type, {})


class Explorer:
    def __init__(self, env, random):
        self.env, self.random, self.plan = env, random, deque()

    def __call__(self):
        if self.env.step_count == 0:
            self.plan.clear()
        if not self.plan:
            self.plan.extend(self._next_plan())
        return self.plan.popleft()

    def _next_plan(self):
        plans, weights = [self.random.choices(list(Actions), k=4)], [2]
        for place, route in routes(self.env).items():
            for action, weight in uses(self.env, self.env.grid.get(*place)).items():
                says_done = [Actions.done] if self.random.random() < 0.5 else []
                plans.append([*route, *says_done, action])
                weights.append(weight)
        return self.random.choices(plans, weights)[0]
