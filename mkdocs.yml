site_name: onnxdbg
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # it would be fetched from another site
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 2
            members_order: __all__
            filters: ["!^_"]
            show_bases: false
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_source: false

nav:
  - Start here: index.md
  - By symptom:
      - crashes.md
      - nan.md
      - onnxruntime.md
      - gpu.md
      - pytorch.md
      - two-models.md
      - generation.md
      - consistency.md
  - Going further:
      - debugging.md
      - workbench.md
      - repair.md
      - errors.md
      - comparing.md
  - Reference:
      - reference.md
      - api.md
      - verdicts.md
      - operators.md
      - formats.md
      - performance.md
  - The project:
      - CONTRIBUTING.md
      - architecture.md
