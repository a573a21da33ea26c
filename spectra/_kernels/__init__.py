"""The arithmetic, on bare, eager arrays with bands last. Nothing here checks its input.

A kernel has an array form for any array library and, where that gains twofold, a compiled loop for the CPU.
Formulas that both need are written once, as functions of a namespace.
"""
