"""The default method: autoregressive prediction, checked against what a reader would see in the raw counts.

Its kernels use neither fastmath nor BLAS, whose results depend on the processor. Rounding would turn a difference in
the last digit into different counts, and two nodes must write the same pixels.
"""
