site_name: convergence-harness
site_dir: .converge/manual
use_directory_urls: false  # so that it also opens from disk
theme: {name: readthedocs, highlightjs: false}
exclude_docs: "*.py"
markdown_extensions: [tables, fenced_code, {toc: {permalink: true}}]
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
nav:
  - index.md
  - Guides:
      - guides/get-started.md
      - guides/your-trainer.md
      - guides/pull-request.md
      - guides/dependencies.md
      - guides/verify.md
      - guides/nightly.md
      - guides/red-night.md
      - guides/accept.md
      - guides/nemo-rl.md
      - guides/cluster.md
  - Reference:
      - reference/commands.md
      - reference/keys.md
      - reference/recipes.md
      - reference/checks.md
      - reference/sources.md
      - reference/stacks.md
      - reference/audit.md
      - reference/api.md
      - reference/formats.md
  - How it works:
      - how/comparison.md
      - how/tensors.md
      - how/cost.md
      - how/statistics.md
      - how/trainer.md
      - how/architecture.md
      - how/figures.md
