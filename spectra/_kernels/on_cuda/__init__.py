"""The kernels' loops for CUDA. They call the CPU's formulas, and return NotImplemented for too many bands.

None reads anything back from the device, and none uploads a table twice.
"""
