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
      - start/sst2.md
      - start/your-own-file.md
      - start/your-own-pipeline.md
  - Guides:
      - Get a model:
          - guides/inspect-a-file.md
          - guides/find-wrong-labels.md
          - guides/choose-a-method.md
          - guides/train-on-ngrams.md
          - guides/hold-out-the-right-rows.md
          - guides/control-a-run.md
          - guides/clean-texts.md
          - guides/search-for-settings.md
          - guides/work-with-large-data.md
          - guides/train-on-gpus.md
      - Check it and use it:
          - guides/evaluate-a-model.md
          - guides/compare-models.md
          - guides/predict.md
          - guides/handle-unsure-rows.md
          - guides/explain-an-answer.md
          - guides/make-a-smaller-model.md
          - guides/ship-a-model.md
          - guides/keep-a-model-up-to-date.md
          - guides/replace-a-costly-classifier.md
      - Build your own pipeline:
          - guides/build-a-graph.md
          - guides/write-your-own-loop.md
          - guides/use-other-libraries.md
          - guides/use-scikit-learn.md
          - guides/test-your-steps.md
          - guides/migrate-from-torchtext.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/functions.md
      - reference/files.md
      - reference/labels.md
      - reference/models.md
      - reference/training.md
      - reference/held-out-rows.md
      - reference/scores.md
      - reference/results.md
      - reference/search.md
      - reference/steps.md
      - reference/graph.md
      - reference/batching.md
      - reference/torchtext.md
      - reference/stored-formats.md
      - reference/performance.md
      - reference/glossary.md
  - Internals:
      - internals/development.md
      - internals/architecture.md
      - internals/why-it-is-fast.md
      - internals/gpu-benchmark.md
