site_name: mlcll
site_description: Multi-label learning from complementary labels
strict: true
use_directory_urls: false # so that site/index.html also works without a server
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # fetches nothing from another site
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

extra_css: [wide.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: true
            show_source: false
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]

nav:
  - Home: index.md
  - Research guides:
      - Training: training.md
      - Sweeps: sweeps.md
      - Reports: reports.md
      - Any network: lightning.md
      - Other cheap labels: cheap-labels.md
      - Writing up a loss: paper.md
  - Tagger guides:
      - Tutorial: tutorial.md
      - From no labels to a second release: life.md
      - Your own data: own-data.md
      - Collecting answers: ask.md
      - A machine's first pass: sources.md
      - Combining evidence: evidence.md
      - Changing labels and new rows: project.md
      - Labels that exclude or imply each other: structure.md
      - Fine-tuning the encoder: fine-tuning.md
      - Shipping a tagger: shipping.md
      - Into production: production.md
      - An application's feedback: feedback.md
      - Tagging with Spark: spark.md
      - Python: python.md
  - Reference:
      - Settings: settings.md
      - Methods: methods.md
      - The auto method: auto.md
      - Datasets: data.md
      - Output folders: output-folders.md
      - Commands and flags: commands.md
      - Tables: tables.md
      - Text and pictures: features.md
      - Evidence files: evidence-files.md
      - Checks: checks.md
      - The labelling page: ask-reference.md
      - Language models: language-models.md
      - Model files and the server: deployment.md
      - Glossary: glossary.md
      - API reference: reference.md
  - Results:
      - Results: results.md
      - Reproduction: reproduction.md
      - Speed: speed.md
  - Internals:
      - The model: model.md
      - Architecture: architecture.md
      - Contributing: contributing.md
