"""skewbench's own CPU kernels for the CIFAR ResNets. They give torch's results, up to rounding."""
