site_name: actorrt
# `make docs` copies the pages here with all that they link to, so the same links work on a git host.
docs_dir: build/manual
site_dir: build/site
strict: true
hooks: [docs/api_pages.py]

theme:
  name: readthedocs
  highlightjs: false  # It would be loaded from the network. Pygments colours the code instead.

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            filters: ["!^_"]
            inherited_members: false
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Overview: README.md
  - Tutorials:
      - docs/tutorials/tasks-and-actors.md
      - docs/tutorials/sweep.md
      - docs/tutorials/training.md
      - docs/tutorials/cluster.md
  - Tasks and actors:
      - docs/guides/tasks.md
      - docs/guides/actors.md
      - docs/guides/groups.md
      - docs/guides/program-state.md
      - docs/guides/warm-starts.md
  - Sweeps:
      - docs/guides/sweeps.md
      - docs/guides/search.md
      - docs/guides/objectives.md
      - docs/guides/sweep-files.md
      - docs/guides/hydra.md
  - Training:
      - docs/guides/training.md
      - docs/guides/replicas.md
      - docs/guides/frameworks.md
      - docs/guides/launcher.md
      - docs/guides/jobs.md
  - Managing runs:
      - docs/guides/resuming.md
      - docs/guides/runs.md
      - docs/guides/dashboard.md
      - docs/guides/notebooks.md
      - docs/guides/tracking.md
      - docs/guides/debugging.md
  - Clusters:
      - docs/guides/clusters.md
      - docs/guides/resources.md
      - docs/guides/storage.md
      - docs/guides/engines.md
      - docs/guides/slurm.md
      - docs/guides/kubernetes.md
      - docs/guides/spark.md
  - docs/guides/migrating.md
  - Reference:
      - docs/reference/glossary.md
      - docs/reference/api.md
      - docs/reference/guarantees.md
      - docs/reference/security.md
      - docs/reference/run-format.md
      - docs/reference/dashboard-api.md
      - docs/reference/benchmarks.md
      - CHANGELOG.md
  - Internals:
      - docs/internals/contributing.md
      - docs/internals/architecture.md
      - docs/internals/evidence.md
