"""Whether the kernels may stand in for a network. They skip its modules, so those must be as it was built."""

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_modules

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def blueprint(network: nn.Module) -> list[object]:
    """What a method or a user might change about its layers, other than their values and modes."""
    return [
        (
            type(layer),
            "forward" in vars(layer),
            [len(getattr(layer, name)) for name in HOOKS],
            _settings(layer),
        )
        for layer in list(network.modules())[1:]
    ]


def _settings(layer: nn.Module) -> object:
    if isinstance(layer, nn.BatchNorm2d):
        return layer.track_running_stats, *(
            each is None for each in (layer.weight, layer.bias, layer.running_mean)
        )
    return layer.extra_repr(), [parameter.shape for parameter in layer.parameters(recurse=False)]


def is_ordinary_call(images: Tensor) -> bool:
    """A float32 batch on a CPU, with nothing that traces or counts torch's operations."""
    return (
        not (torch.compiler.is_compiling() or torch._C._get_tracing_state())
        and type(images) is Tensor
        and images.is_cpu
        and images.dtype == torch.float32
        and images.ndim == 4
        and images.shape[1] == 3
        # Only torch has the error for statistics over one value.
        and len(images) > 1
        and not images.requires_grad
        and not torch.is_autocast_enabled("cpu")
        and not (torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active())
        and not any(getattr(torch_modules, f"_global{name}") for name in HOOKS)
    )
