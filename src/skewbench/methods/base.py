"""A method is a frozen value that expands into stages; a training stage minimises an objective."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, Protocol

from pydantic import ConfigDict, PositiveInt
from pydantic.dataclasses import dataclass as validated_dataclass
from torch import Tensor, nn

from skewbench.core.settings import Settings

COSINE_SCALE = 30.0
"""The logits of a cosine classifier are this many times the cosines."""


@dataclass(frozen=True)
class Context:
    """What an objective may know about the task when it is built."""

    class_counts: Tensor
    """[C] training images per class, as floats, at least 1."""
    feature_dim: int
    domain_count: int
    """Of source domains; 1 on a long-tail task."""
    projection_depth: int
    """The recipe's number of layers for a head such as PCL's."""


class Batch(NamedTuple):
    """One step's tensors, in float32. With two views, the second half of the rows repeats the first."""

    features: Tensor
    """[B, D]"""
    logits: Tensor
    """[B, C]"""
    labels: Tensor
    """[B]"""
    domains: Tensor
    """[B], from 0 to `domain_count` - 1."""
    class_weights: Tensor
    """[C, D], the classifier's rows."""
    progress: Tensor
    """The fraction of the stage's steps that are done."""


class ClassMeans(Protocol):
    def __call__(self, *, augmented: bool = False) -> Tensor:
        """[C, D] mean features of the training set, or of the coming epoch's augmented batches."""


class Objective(nn.Module):
    """A loss with whatever parameters and buffers it needs. They are trained and checkpointed for it."""

    revision: ClassVar[int] = 1
    """Raised when a fix changes its numbers, so that old results are not reused."""
    replayable: ClassVar[bool] = False
    """Whether a CUDA graph may replay the step: fixed shapes, and no state but tensors changed in place.

    Each class has to say so itself; a subclass does not inherit the promise.
    """
    undecayed: ClassVar[tuple[str, ...]] = ()
    """The names of its parameters that get no weight decay."""

    def __init__(self, context: Context) -> None:
        super().__init__()

    def forward(self, batch: Batch) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no forward(batch)")

    def start_epoch(self, class_means: ClassMeans) -> None:
        """Runs without gradients before each epoch. Update buffers in place."""

    def after_step(self) -> None:
        """Runs without gradients after each update."""

    def per_class(self) -> dict[str, Tensor]:
        """[C] values to keep in the run's record."""
        return {}


@validated_dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Train:
    """Gradient training on one of the recipe's schedules, from the weights of the stage before."""

    objective: Callable[[Context], Objective]
    schedule: Literal["main", "refine", "head"] = "main"
    sampler: Literal["recipe", "class-aware", "class-balanced"] = "recipe"
    """The last two draw classes uniformly, and four images or one for each."""
    views: PositiveInt = 1
    trains: Literal["all", "features", "classifier"] = "all"
    classifier: Literal["keep", "new", "cosine"] = "keep"

    def __post_init__(self) -> None:
        if self.classifier == "new" and self.trains != "classifier":
            raise ValueError('classifier="new" raises the learning rate, so it needs trains="classifier"')


@dataclass(frozen=True)
class Adjust:
    """A closed-form change of the classifier: (weight, bias, class counts) -> (weight, bias)."""

    rule: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


Stage = Train | Adjust


class Method(Settings):
    """Its fields are grid keys: `<family>.<field>` for all methods of a family, or `<name>.<field>`."""

    family: ClassVar[str] = ""

    def stages(self) -> Sequence[Stage]:
        raise NotImplementedError(f"{type(self).__name__} has no stages()")
