# `./dev site` gathers the sources, and builds this.
site_name: envring
docs_dir: build/site-source/pages
site_dir: build/site
use_directory_urls: false
theme: readthedocs
exclude_docs: |
  __pycache__/
  /client/python/envring/_envs/
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/site-source/package]
          options:
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - README.md
  - Start: [docs/install.md, docs/switching.md, docs/overview.md, docs/troubleshooting.md]
  - Train: [docs/rollouts.md, docs/jax.md, docs/trainers.md, docs/multi-agent.md, docs/evaluating.md, docs/video.md]
  - Your own env: [docs/workers.md, docs/own-python.md, docs/cpp.md]
  - Long runs: [docs/long-runs.md, docs/resuming.md, docs/snapshots.md, docs/slurm.md, docs/daemon.md, docs/ray.md]
  - Reference:
      [docs/api.md, docs/reference.md, docs/commands.md, docs/envs.md, docs/compatibility.md, docs/performance.md,
       docs/glossary.md, CHANGELOG.md, licenses/README.md]
  - Contributing: [docs/contributing.md, docs/architecture.md]
