"""The GPU kernels, in Triton. Only a GPU imports them, since Triton is slow to load.

No kernel uses atomic additions, so each gives the same bits every time. A sum over all pixels is left in
parts, one for each program, which a later kernel adds up.
"""
