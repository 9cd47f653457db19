"""Computes how long a recorded run would take on a machine with more cores.

A record is what `FERRULE_TASK_LOG` writes: a *sequence* of items that happen one after another. An item is
a number of nanoseconds, `{"parts": [sequence, ...]}`, `{"graph": [sequence, ...], "after": [[position, ...],
...]}` or `{"step": name, "bytes": count, "work": sequence}`. It becomes a graph of serial stretches, and a
free core takes the first that is ready (list scheduling). Caches, NUMA and clock speeds are not modelled.
"""

import heapq
import math
from dataclasses import dataclass
from typing import Any

Sequence = list[Any]

#: Each thread that joins in some work invites so many others.
FAN_OUT = 4
OUTSIDE_STEPS = "outside any step"


@dataclass(frozen=True)
class Machine:
    cores: int
    #: A step that touches no more than this is not held back by memory.
    cache_bytes: int
    bytes_per_second: float
    #: What a fork-join costs beyond its tasks, for each level of invitations.
    hand_over_seconds: float


@dataclass(frozen=True)
class Simulation:
    seconds: float
    #: The time on one core.
    work_seconds: float
    #: By step: the time that the run would save if that step left no core idle.
    idle_seconds: dict[str, float]


def least(first: Any, second: Any) -> Any:
    """Merges two records of one run, since a task that the system held up would look like a serial stretch.

    Where they differ in more than their times, as when only one had to fill a cache, the second is kept.
    """
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return list(map(least, first, second))
    if isinstance(first, dict) and isinstance(second, dict) and first.keys() == second.keys():
        return second | {
            key: least(first[key], second[key]) for key in {"work", "parts", "graph"} & set(first)
        }
    return min(first, second) if isinstance(first, int) and isinstance(second, int) else second


def levels(threads: int) -> int:
    """The depth of the tree of invitations that reaches so many threads."""
    return math.ceil(math.log2(max(threads, 1)) / math.log2(FAN_OUT))


#: What a node waits for: a core, nothing, or its turn at the memory.
COMPUTE, DELAY, TRAFFIC = range(3)


class _Graph:
    """Nodes, numbered in the order of the record. Durations are in nanoseconds."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.work = 0.0
        self.nodes: list[tuple[int, float, str]] = []
        self.successors: list[list[int]] = []
        self.waits: list[int] = []

    def add(self, kind: int, duration: float, label: str, after: list[int]) -> list[int]:
        number = len(self.nodes)
        self.nodes.append((kind, duration, label))
        self.successors.append([])
        self.waits.append(len(after))
        for predecessor in after:
            self.successors[predecessor].append(number)
        return [number]

    def join(self, ends: list[int], label: str) -> list[int]:
        return self.add(DELAY, 0, label, ends) if len(ends) > 1 else ends

    def hand_over(self, threads: int, label: str, after: list[int]) -> list[int]:
        duration = levels(min(threads, self.machine.cores)) * self.machine.hand_over_seconds * 1e9
        return self.add(DELAY, duration, f"{label} (hand-over)", after)

    def sequence(self, items: Sequence, label: str, ends: list[int]) -> list[int]:
        """Adds the items after the nodes `ends`, and gives the nodes that end them."""
        for item in items:
            if not isinstance(item, dict):
                self.work += item
                ends = self.add(COMPUTE, item, label, ends)
            elif "step" in item:
                ends = self.step(item, ends)
            elif "parts" in item:
                start = self.hand_over(len(item["parts"]), label, ends)
                ends = [end for part in item["parts"] for end in self.sequence(part, label, start)] or start
            else:
                ends = self.graph(item["graph"], item["after"], label, self.join(ends, label))
        return ends

    def step(self, item: dict[str, Any], start: list[int]) -> list[int]:
        label, work_before = item["step"], self.work
        ends = self.sequence(item["work"], label, start)
        if item["bytes"] <= self.machine.cache_bytes:
            return ends
        # A step that one core ran faster than this, such as a gather, cannot have touched all its bytes.
        duration = min(item["bytes"] / self.machine.bytes_per_second * 1e9, self.work - work_before)
        return ends + self.add(TRAFFIC, duration, f"{label} (memory)", start)

    def graph(self, tasks: list[Sequence], after: list[list[int]], label: str, start: list[int]) -> list[int]:
        """A thread goes on with one successor of its task, and hands the others over."""
        ends: list[list[int]] = []
        followed: set[int | None] = set()
        for task, predecessors in zip(tasks, after, strict=True):
            ready = [end for position in predecessors for end in ends[position]] if predecessors else start
            if followed.issuperset(predecessors or [None]):
                ready = self.hand_over(2, label, ready)
            followed.update(predecessors or [None])
            ends.append(self.join(self.sequence(task, label, ready), label))
        return [
            end for position, last in enumerate(ends) if position not in followed for end in last
        ] or start


def simulate(record: Sequence, machine: Machine) -> Simulation:
    graph = _Graph(machine)
    graph.sequence(record, OUTSIDE_STEPS, graph.add(DELAY, 0, OUTSIDE_STEPS, []))
    nodes, waits = graph.nodes, graph.waits
    now = memory_free_at = 0.0
    free_cores = machine.cores
    idle: dict[str, float] = {}
    ready: list[int] = []
    endings = [(now, 0)]
    while endings:
        time, number = heapq.heappop(endings)
        kind, _, label = nodes[number]
        if free_cores:
            idle[label] = idle.get(label, 0) + (time - now) * free_cores
        now = time
        free_cores += kind == COMPUTE
        for successor in graph.successors[number]:
            waits[successor] -= 1
            if waits[successor]:
                continue
            kind, duration, _ = nodes[successor]
            if kind == COMPUTE:
                heapq.heappush(ready, successor)
            elif kind == DELAY:
                heapq.heappush(endings, (now + duration, successor))
            else:
                memory_free_at = max(now, memory_free_at) + duration
                heapq.heappush(endings, (memory_free_at, successor))
        while ready and free_cores:
            number = heapq.heappop(ready)
            heapq.heappush(endings, (now + nodes[number][1], number))
            free_cores -= 1
    idle_seconds = {label: time / machine.cores / 1e9 for label, time in idle.items() if time}
    return Simulation(now / 1e9, graph.work / 1e9, idle_seconds)
