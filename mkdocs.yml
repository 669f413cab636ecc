site_name: ratioopt
site_description: Minimise or maximise f(x)/g(x) over a constraint set
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
extra_css: [style.css]
exclude_docs: "*.py"
hooks: [docs/mathml.py]
validation:
  anchors: warn
  omitted_files: warn

nav:
  - Getting started: index.md
  - Gallery: gallery.md
  - ratioopt, cvxpy or pymanopt?: alternatives.md
  - Your own problem:
      - Writing a problem: writing-a-problem.md
      - From a formula to a paper: tutorial.md
      - Constraints and certificates: constraints.md
      - Several ratios: several-ratios.md
      - Global optima and integers: global.md
      - Many instances: many.md
      - Sparsity and nonconvex penalties: sparsity.md
      - Kinds of variable, and derivatives: variables.md
      - Ratios in cvxpy: cvxpy.md
      - Choosing a solver: solvers.md
      - Your own solver or splitting: extending.md
  - Ready to use:
      - The catalogue: catalogue.md
      - Metric learning: metric-learning.md
      - Kernel k-means: kernel-kmeans.md
      - Cutting a graph: normalised-cut.md
  - In practice:
      - Inputs, limits and stored results: inputs.md
      - Large data: large-data.md
      - Performance: performance.md
      - Architecture: architecture.md
  - API reference:
      - Solving: api/solving.md
      - Problems: api/problems.md
      - Domains and terms: api/declaring.md
      - Solvers and forms: api/solvers.md
      - Engine and operators: api/engine.md
      - Estimators and tools: api/estimators.md
  - "Appendix: the paper":
      - Its experiments: experiments.md
      - Departures from it: paper.md

markdown_extensions:
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.details
  - pymdownx.highlight
  - pymdownx.snippets: { check_paths: true }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false
