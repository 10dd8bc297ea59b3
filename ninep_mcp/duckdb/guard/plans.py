"""Counting the calls in DuckDB's plan of a query, before it makes the first.

DuckDB binds every expression of a query, copies included, and then folds the constant ones, all in one thread and
before it runs any. So each call holds a mark that is made as it is bound, and reported as it is folded. A mark that is
made after one was reported, or in another query, belongs to the next plan.
"""

import itertools
import threading
from dataclasses import dataclass, field

MAX_PLANS = 4096  # only a prepared statement runs long after it was planned


@dataclass(eq=False)
class Plan:
    bound: int = 0
    has_copy: bool = False
    may_drop: bool = False
    earlier: int = 0  # the calls of its query that were made during binding, as the arguments of table functions
    cleared: int = 0  # so many were found to hold no copy
    marks: set[str] = field(default_factory=set)
    planner: int | None = None  # its thread, until the first call

    @property
    def calls(self) -> int:
        return self.earlier + len(self.marks)


class Plans:
    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._thread = threading.local()
        self._lock = threading.Lock()
        self._plans: dict[str, Plan] = {}
        self._queries: dict[str, Plan] = {}  # by their ids, with the plan that last made a call

    def bind(self, query_id: str) -> str:
        if not getattr(self._thread, "plan", None) or self._thread.query_id != query_id:
            self._thread.plan, self._thread.query_id = next(self._numbers), query_id
        mark = f"{self._thread.plan}:{next(self._numbers)}"
        plan = self.of(mark)
        plan.planner = threading.get_ident()
        plan.bound += 1
        return mark

    def fold(self, mark: str) -> str:
        self._thread.plan = None
        plan = self.of(mark)
        with self._lock:
            # A copy of a bound call has the same mark. So has each batch of rows, where nothing was folded.
            plan.has_copy |= mark in plan.marks and plan.planner == threading.get_ident()
            plan.marks.add(mark)
        return mark

    def running(self, mark: str, query_id: str) -> Plan:
        plan = self.of(mark)
        with self._lock:
            last = self._queries.pop(query_id, plan)
            if last is not plan and plan.planner is not None:
                plan.earlier = last.calls
            plan.planner = None
            _keep(self._queries, query_id, plan)
        return plan

    def of(self, mark: str) -> Plan:
        key = mark.partition(":")[0].rpartition('"')[2]  # typeof has quoted it
        with self._lock:
            plan = self._plans.pop(key) if key in self._plans else Plan()
            _keep(self._plans, key, plan)
        return plan


def _keep(plans: dict[str, Plan], key: str, plan: Plan) -> None:
    plans[key] = plan
    if len(plans) > MAX_PLANS:
        del plans[next(iter(plans))]
