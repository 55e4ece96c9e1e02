# pre-commit install
default_install_hook_types: [pre-commit, pre-push]
exclude: ^tests/fixtures/
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix
        language: python
        additional_dependencies: [ruff]
        types: [python]
        stages: [pre-commit]
      - id: ruff-format
        name: ruff format
        entry: ruff format
        language: python
        additional_dependencies: [ruff]
        types: [python]
        stages: [pre-commit]
      - id: lint
        name: types and layers
        entry: python make.py lint
        language: python
        pass_filenames: false
        types: [python]
        stages: [pre-push]
