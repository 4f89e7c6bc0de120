# Zensical builds the manual from this file. With --strict, a broken link or anchor fails the build.
site_name: textprep
site_dir: build/site
use_directory_urls: false  # So that the built pages also open from a folder.

theme:
  font: false  # The pages fetch nothing from other hosts.
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]

extra_css: [manual.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

nav:
  - Start:
      - README.md
      - start/your-own-pipeline.md
      - start/sst2.md
      - start/your-own-file.md
  - Guides:
      - Build a pipeline:
          - guides/steps.md
          - guides/build-a-graph.md
          - guides/batching.md
          - guides/use-other-libraries.md
          - guides/test-your-steps.md
          - guides/work-with-large-data.md
          - guides/migrate-from-torchtext.md
      - Train a model:
          - guides/files.md
          - guides/labels.md
          - guides/check-your-data.md
          - guides/hold-out-the-right-rows.md
          - guides/choose-a-method.md
          - guides/control-a-run.md
          - guides/search-for-settings.md
          - guides/train-on-gpus.md
      - Check it and use it:
          - guides/evaluate-and-compare.md
          - guides/predict-and-ship.md
          - guides/handle-unsure-rows.md
          - guides/make-a-smaller-model.md
          - guides/keep-a-model-up-to-date.md
          - guides/replace-a-costly-classifier.md
  - Reference:
      - reference/functions.md
      - reference/commands.md
      - reference/settings.md
      - reference/stored-formats.md
      - reference/performance.md
  - Internals:
      - internals/development.md
      - internals/architecture.md
      - internals/why-it-is-fast.md
      - internals/gpu-benchmark.md
