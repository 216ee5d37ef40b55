"""The default method: autoregressive prediction, above the band of frequencies that findings occupy.

Its kernels use neither fastmath nor BLAS, whose results depend on the processor. Rounding would turn a difference in
the last digit into different counts, and two nodes must write the same pixels.
"""
