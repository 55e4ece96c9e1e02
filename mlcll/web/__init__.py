"""HTTP: the page of `mlcll ask` (start at `site.py`) and the service of `mlcll serve` (start at `service.py`)."""
