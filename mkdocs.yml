site_name: tenantkit
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^(_|needs$|pytest_)"]
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_if_no_docstring: true
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
nav:
  - index.md
  - Tutorial:
      - tutorial.md
  - How-to guides:
      - watch.md
      - disturb.md
      - suites.md
      - conversations.md
      - sharing.md
      - offboarding.md
      - outside.md
      - storage.md
      - recovery.md
      - explorer.md
      - coverage.md
      - own-suites.md
      - upgrade-check.md
      - replay.md
      - audit.md
      - ci.md
      - report.md
  - Reference:
      - glossary.md
      - findings.md
      - api.md
      - harness.md
      - faults.md
      - servers.md
      - histories.md
      - limits.md
      - waiting.md
      - speed.md
      - loan-example.md
