"""A convolution and a BatchNorm with fixed statistics, as one convolution. All their parameters train.

Scaling the kernel spares scaling the activations, which takes a third of a ResNet-50's step on a GPU.
"""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn.functional import conv2d


def fold_frozen_norms(resnet: nn.Module) -> None:
    """For torchvision's ResNets, where each BatchNorm is declared right after its bias-free convolution."""
    for module in resnet.modules():
        for first, second in pairwise(module.children()):
            if isinstance(first, nn.Conv2d) and isinstance(second, nn.BatchNorm2d):
                # In place and unregistered, so that the stored weights keep torchvision's names.
                first.__class__, second.__class__ = _FoldingConvolution, _FoldedNorm
                vars(first)["norm"] = second


def unfold_frozen_norms(network: nn.Module) -> None:
    """Before a method replaces or watches single layers, since neither of a pair does its job alone."""
    for layer in network.modules():
        if isinstance(layer, _FoldingConvolution):
            norm = vars(layer).pop("norm")
            for each, plain in ((layer, nn.Conv2d), (norm, nn.BatchNorm2d)):
                each.__class__ = plain


class _FoldingConvolution(nn.Conv2d):
    norm: nn.BatchNorm2d

    def forward(self, input: Tensor) -> Tensor:
        norm = self.norm
        assert norm.running_mean is not None and norm.running_var is not None
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        kernel = self.weight * scale.view(-1, 1, 1, 1)
        bias = norm.bias - norm.running_mean * scale
        return conv2d(input, kernel, bias, self.stride, self.padding, self.dilation, self.groups)


class _FoldedNorm(nn.BatchNorm2d):
    def forward(self, input: Tensor) -> Tensor:
        return input
