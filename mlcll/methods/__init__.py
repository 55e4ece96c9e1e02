"""One file per method, all with the interface in `base`."""
