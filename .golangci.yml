version: "2"
linters:
  enable: [bodyclose, copyloopvar, depguard, errorlint, gocritic, misspell, nilerr, nolintlint, revive, unconvert, unparam]
  exclusions:
    presets: [std-error-handling]
  settings:
    misspell:
      ignore-rules: [cancelled, netwrok]
    depguard:
      rules:
        contract:
          files: ["**/shared/*.go", "!$test"]
          allow: [$gostd]
        shared:
          files: ["**/shared/**"]
          deny:
            - { pkg: github.com/paperclipprocessadapter/paperclip-process-adapter/host, desc: shared is the bottom layer }
            - { pkg: github.com/paperclipprocessadapter/paperclip-process-adapter/plugin, desc: shared is the bottom layer }
        host:
          files: ["**/host/**"]
          deny:
            - { pkg: github.com/paperclipprocessadapter/paperclip-process-adapter/plugin, desc: a host knows adapters only by the contract }
        plugin:
          files: ["**/plugin/**"]
          deny:
            - { pkg: google.golang.org/grpc, desc: the adapter knows nothing of the wire }
            - { pkg: github.com/hashicorp/go-plugin, desc: the adapter knows nothing of the wire }
            - { pkg: github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport, desc: the adapter knows nothing of the wire }
            - { pkg: github.com/paperclipprocessadapter/paperclip-process-adapter/host, desc: the adapter knows nothing of its host }
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
