"""The page of `mlcll ask`: HTTP, templates and scripts."""
