"""`method=auto`: a Bayesian kernel model of the hidden labels. docs/model.md gives the method."""
