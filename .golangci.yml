version: "2"

run:
  build-tags: [compat, guest, mutation]

linters:
  default: standard
  enable:
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - unparam
  settings:
    misspell:
      # InfiniBand's and DAT's own names mix the two spellings.
      ignore-rules: [signalled, unsignalled]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]
