"""The stack's step for linear models under SGD, compiled by Numba for the CPU that it runs on."""
