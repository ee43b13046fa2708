"""The two ways in which a standard dataset is not there."""

from skewbench.core.errors import InputError


def nonstandard(name: str, place: object, differences: list[str], accept: bool) -> str | None:
    """The deviation that records and tables carry. Raises unless there is none or it is accepted."""
    if differences and not accept:
        raise InputError(
            f"the copy of {name} in {place} differs from the standard one:\n  "
            + "\n  ".join(differences)
            + "\n"
            "Its numbers would not be comparable with published ones. To run on it anyway, set "
            "accept_nonstandard = true in the grid's [[task]]."
        )
    return "; ".join(differences) or None


def missing(name: str, what: str, advice: str) -> InputError:
    return InputError(f"{name}: {what}.\n{advice}\nName another data folder with --data or SKEWBENCH_DATA.")
