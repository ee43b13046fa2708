"""skewbench's own kernels for the ResNets. They give torch's results, up to rounding."""
