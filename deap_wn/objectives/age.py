"""The age objective of AFPO (Schmidt and Lipson, 2011): the number of generations that a lineage has survived."""

from collections.abc import Callable
from functools import wraps
from typing import Any


def age(individual: Any) -> int:
    """Return the individual's age, which is 0 until `selAFPO` has selected it or an ancestor."""
    return getattr(individual, "age", 0)


def inherit_age(operator: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate ``mate`` or ``mutate`` so that children take the older parent's age.

    Apply it last: ``gp.staticLimit`` may return a copy of either parent.
    """

    # Checkpoints hash the names `with_age` and `operator`.
    @wraps(operator)
    def with_age(*parents: Any, **options: Any) -> Any:
        max_age = max(map(age, parents))
        children = operator(*parents, **options)
        for child in children:
            child.age = max_age
        return children

    return with_age
