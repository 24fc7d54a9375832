- id: mxlint
  name: mxlint
  description: Find slow Apache MXNet code in sources and notebooks.
  entry: mxlint check --force-exclude
  language: python
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"

- id: mxlint-fix
  name: mxlint --fix
  description: Make the safe fixes to slow Apache MXNet code, and report the rest.
  entry: mxlint check --fix --force-exclude
  language: python
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
