site_name: lengthwise
strict: true
exclude_docs: |
  *.py
hooks: [docs/hooks.py]
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
validation:
  anchors: warn
markdown_extensions: [tables, pymdownx.superfences, pymdownx.highlight, { toc: { permalink: true, toc_depth: 3 } }]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            docstring_section_style: list
            line_length: 100
            members: false
            members_order: source
nav:
  - index.md
  - Start: [tutorial.md, migrating.md]
  - Data: [text.md, fine-tuning.md, speech.md, sensors.md, tfrecord.md, fields.md]
  - Training: [batching.md, frameworks.md, scale.md]
  - Reference: [api.md, store.md, benchmarks.md, architecture.md]
