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
            - { pkg: github.com/paperclipprocessadapter/paperclip-process-adapter/host, desc: the adapter knows nothing of its host }
        transport:
          files: ["**/plugin/**", "!**/plugin/internal/remote/**"]
          deny:
            - { pkg: github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport, desc: only a call to a target uses the transport }
        # The layers of docs/architecture.md. Each may import only the listed ones of its tree, and anything outside it.
        base:
          files: ["**/plugin/internal/base/**", "!$test"]
          list-mode: lax
          deny: &plugin-layers
            - { pkg: github.com/paperclipprocessadapter/paperclip-process-adapter/plugin, desc: "that is not a layer beneath this one" }
          allow:
            - github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base
        spec:
          files: ["**/plugin/internal/spec/**", "!$test"]
          list-mode: lax
          deny: *plugin-layers
          allow:
            - github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base
        config:
          files: ["**/plugin/internal/config/**", "!$test"]
          list-mode: lax
          deny: *plugin-layers
          allow:
            - github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base
            - github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec
        resolve:
          files: ["**/plugin/internal/resolve/**", "!$test"]
          list-mode: lax
          deny: *plugin-layers
          allow:
            - github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base
            - github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec
            - github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config
        gateway:
          files: ["**/plugin/internal/gateway/**", "!$test"]
          list-mode: lax
          deny: *plugin-layers
          allow:
            - github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base
            - github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec
        sandbox:
          files: ["**/plugin/internal/sandbox/**", "!$test"]
          list-mode: lax
          deny: *plugin-layers
          allow:
            - github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base
            - github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec
        supervise:
          files: ["**/plugin/internal/supervise/**", "!$test"]
          list-mode: lax
          deny: *plugin-layers
          allow:
            - github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base
            - github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec
            - github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway
            - github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox
        report:
          files: ["**/plugin/internal/report/**", "!$test"]
          list-mode: lax
          deny: *plugin-layers
          allow:
            - github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base
            - github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec
            - github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report
        remote:
          files: ["**/plugin/internal/remote/**", "!$test"]
          list-mode: lax
          deny: *plugin-layers
          allow:
            - github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base
            - github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec
            - github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config
        client:
          files: ["**/paperclip/internal/client/*.go", "!$test"]
          list-mode: lax
          deny: &task-layers
            - { pkg: github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip, desc: "that is not a layer beneath this one" }
        records:
          files: ["**/paperclip/internal/task/store/*.go", "!$test"]
          list-mode: lax
          deny: *task-layers
          allow:
            - github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client
        rules:
          files: ["**/paperclip/internal/task/rules/*.go", "!$test"]
          list-mode: lax
          deny: *task-layers
          allow:
            - github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client
            - github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store
        task:
          files: ["**/paperclip/internal/task/*.go", "!$test"]
          list-mode: lax
          deny: *task-layers
          allow:
            - github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client
            - github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task
            - github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/notify
formatters:
  enable: [gofmt, golines]
  settings:
    golines: { max-len: 120, tab-len: 1, reformat-tags: false }
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
