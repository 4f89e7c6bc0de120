# These hooks use the tools in the active environment, so their versions are those of constraints.txt.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: ruff format
        language: system
        types: [python]
      - id: lint-imports
        name: the layers of imports
        entry: lint-imports
        language: system
        files: ^textprep/.*\.py$
        pass_filenames: false
