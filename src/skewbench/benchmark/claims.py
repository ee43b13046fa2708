"""Ties a grid's claims to its tasks and methods."""

from collections.abc import Sequence

from skewbench.core.errors import InputError, unknown
from skewbench.core.manifest import Claim, Task


def resolve_claims(
    claims: Sequence[Claim], tasks: Sequence[Task], methods: Sequence[str]
) -> tuple[Claim, ...]:
    """A claim for each task that a written one covers, with the names spelled as the runs spell them."""
    spelled = {name.lower(): name for name in methods}
    resolved = []
    for claim in claims:
        try:
            names = {side: _method(getattr(claim, side), spelled) for side in ("method", "baseline")}
            if names["method"] == names["baseline"]:
                raise InputError("it compares a method with itself")
            for task in _covered(claim, tasks):
                if not task.domains and (
                    claim.metric == "worst" or claim.selection not in (None, "last", "swad")
                ):
                    raise InputError(f"its metric or selection needs domains, and {task.label} has none")
                resolved.append(claim.model_copy(update=names | {"task": task.label}))
        except InputError as error:
            raise InputError(f"claim {claim.text!r}: {error}") from None
    return tuple(resolved)


def _method(reference: str, spelled: dict[str, str]) -> str:
    name = reference.rpartition(":")[2].lower()
    if name not in spelled:
        raise unknown("method of this grid", reference, spelled.values())
    return spelled[name]


def _covered(claim: Claim, tasks: Sequence[Task]) -> Sequence[Task]:
    if claim.task is None:
        return tasks
    name = claim.task.lower()
    found = [task for task in tasks if task.label.lower() == name] or [t for t in tasks if t.dataset == name]
    if not found:
        raise unknown("task", claim.task, {name for task in tasks for name in (task.label, task.dataset)})
    return found
