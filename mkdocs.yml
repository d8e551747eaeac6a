site_name: jaxrc
site_description: Reservoir computing in JAX. Train a large reservoir fast, then reduce it.
# Pages are plain files, so the built site also opens from a disk. Only its search needs a server.
use_directory_urls: false
watch: [jaxrc]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Dark}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Light}
extra_css: [manual.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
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
            docstring_style: google
            docstring_section_style: list
            docstring_options: {ignore_init_summary: true}
            filters: ["!^_", "^__call__$", "^__sub__$"]
            heading_level: 3
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true

nav:
  - Start:
      - Home: index.md
      - Forecasting: forecast.md
      - Classification: classification.md
      - From a record to a C file: simulators.md
      - Your own data and loop: your-data.md
      - Choosing and tuning: tuning.md
      - Reducing a model: reduction.md
      - Saving and deploying: deploy.md
  - Topics:
      - Systems: systems.md
      - Composition: composition.md
      - Readouts and training: training.md
      - Sweeps: sweeps.md
      - Exact reduction: linear.md
      - Analysis and plots: analysis.md
      - Compilation, precision and devices: jax.md
      - CPU kernels: kernels.md
      - GPUs and TPUs: gpu.md
      - The command line: cli.md
      - Other libraries: interop.md
      - Model files: storage.md
      - The papers: papers.md
  - Benchmarks:
      - Speed: speed.md
      - Accuracy: accuracy.md
  - Reference:
      - Basic:
          - One call for a task: reference/auto.md
          - Systems: reference/systems.md
          - Fitting: reference/fitting.md
          - Reducing: reference/reducing.md
          - Sweeps and tuning: reference/sweeps.md
          - Saving: reference/saving.md
          - Metrics and series: reference/data.md
          - Plots: reference/plot.md
          - Other libraries: reference/ecosystem.md
          - Export: reference/export.md
      - Advanced:
          - Reservoir families: reference/families.md
          - Composition: reference/composition.md
          - Weights and operators: reference/weights.md
          - Readouts and losses: reference/readouts.md
          - Linear systems: reference/linear.md
          - Analysis: reference/analysis.md
          - The Barron learner: reference/barron.md
  - Contributing: contributing.md
