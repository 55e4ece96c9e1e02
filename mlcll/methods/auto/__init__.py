"""`method=auto`: a Bayesian kernel model of the hidden labels. docs/auto.md gives the method."""
