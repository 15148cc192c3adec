VERSION ?= $(shell sed -n 's/^const current = "\(.*\)"/\1/p' cmd/internal/release/release.go)
TARGETS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64
# Tools and test servers live outside the checkout, where the unprivileged user of the test server can read them.
CACHE ?= /var/tmp/paperclip-process-adapter-$(shell id -u)

GO_BUILD = CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)'
# The race detector otherwise holds every process for a second at its exit.
GO_TEST = GORACE=atexit_sleep_ms=0 go test -race -count=1 -timeout 20m
MACHINES = MACHINE_SERVERS=$(SERVERS) MACHINE_KUBERNETES=$(KUBERNETES) MACHINE_TOOLS=$(TARGET_TOOLS)
HOST = bin/adapter-host --dir bin/demo-adapters

include .ci/tools.mk

.DEFAULT_GOAL := build
.PHONY: build package dist npm publish demo test ssh paperclip verify targets e2e temporal platforms soak bench fuzz lint generate check-generated check-dist clean

build:
	$(GO_BUILD) -o bin/ ./cmd/...

package: build
	rm -rf dist/paperclip
	bin/adapter-host paperclip pack dist/paperclip

dist: package
	GO_BUILD="$(GO_BUILD)" .ci/archive $(VERSION) $(TARGETS)

NPM_DIR ?= dist/npm
npm:
	GO_BUILD="$(GO_BUILD)" .ci/pack-npm $(NPM_DIR) $(TARGETS)

# The main package comes last, so that nobody gets it without its programs.
NPM_TAG ?= latest
publish: npm
	@test -n "$(REGISTRY)" || { echo "Name the registry, as in: make publish VERSION=1.2.3 REGISTRY=URL" >&2; exit 1; }
	cd $(NPM_DIR) && for package in *-adapter-[a-z]*.tgz *-adapter-$(VERSION).tgz; do \
		npm publish --registry $(REGISTRY) --tag $(NPM_TAG) ./$$package || exit; done

demo: build
	$(HOST) run examples/shell/agent.json --secrets-file examples/demo-secrets.env --task DEMO-1
	@if command -v python3 > /dev/null; then set -x; \
		$(HOST) run examples/etl/agent.json --secrets-file examples/demo-secrets.env --task DEMO-2; \
	else echo "Skipping the ETL example, which needs python3."; fi

test:
	@.ci/check-needs
	@$(MAKE) --no-print-directory --silent examples/node-host/node_modules
	.ci/test $(CACHE)/test-builds

E2E = $(MACHINES) PAPERCLIP_PREFIX=$(PAPERCLIP) AGENT_CLIS=$(AGENT_CLIS) VERDACCIO=$(VERDACCIO) PROMTOOL=$(PROMETHEUS)/usr/bin/promtool PATH=$(NODE)/bin:"$$PATH" $(GO_TEST) -timeout 40m -tags e2e -parallel 6
TARGET_TESTS = $(MACHINES) $(GO_TEST) -tags targets -parallel 4

ssh: $(SERVERS)
	$(TARGET_TESTS) -short ./host/remote $(TEST_FLAGS)

paperclip: $(PAPERCLIP)
	$(E2E) -short ./host/paperclip/e2e $(TEST_FLAGS)

verify:
	.ci/install chromium qemu-system-x86_64:qemu-system-x86 qemu-system-aarch64:qemu-system-arm cpio bwrap:bubblewrap debootstrap mke2fs:e2fsprogs
	.ci/stages targets e2e temporal platforms check-dist

targets: $(SERVERS) $(KUBERNETES) $(TARGET_TOOLS)
	$(TARGET_TESTS) -v ./host/remote $(TEST_FLAGS)

e2e: $(VERDACCIO) $(PROMETHEUS) $(PAPERCLIP) $(AGENT_CLIS) $(SERVERS) $(KUBERNETES) .ci/node_modules
	$(E2E) -v -parallel 4 -timeout 1h ./host/paperclip/e2e $(TEST_FLAGS)

temporal: $(TEMPORAL)
	cd examples/temporal && PATH=$(TEMPORAL)/bin:"$$PATH" $(GO_TEST) ./...

platforms: $(SYSTEMD_DISK) $(GUESTS) $(BUSYBOXES) $(WINE) $(DROPBEAR)
	PLATFORMS_CACHE=$(CACHE) go test -count=1 -timeout 20m -tags platforms -v ./host/platforms

SOAK_RUNS ?= 200000
SOAK = -count=1 -timeout 2h -v -run TestSoak ./host -soak.peak 500
# A fifth of the runs are as in Docker, where the sandbox is the basic one.
soak: $(SERVERS) $(KUBERNETES) $(PAPERCLIP)
	go test $(SOAK) -soak.runs $$(($(SOAK_RUNS) * 4 / 5)) -soak.rounds 8
	go test -exec 'go run ./internal/testbed/habitat docker' $(SOAK) -soak.runs $$(($(SOAK_RUNS) / 5)) -soak.rounds 2
	$(E2E) -v -run TestANightOfPipelines ./host/paperclip/e2e -night 32
	$(MACHINES) go test -count=1 -timeout 2h -tags targets -v -run 'TestSoak|TestManyJobs' ./host/remote -soak.runs 2000 -soak.jobs 50

bench: package $(PAPERCLIP) $(BUBBLEWRAP) $(SANDBOX_RUNTIME) $(SERVERS) $(KUBERNETES)
	for measures in "latency throughput stall logs" latency-in-large-host concurrent flood flood-built-in; do \
		$(NODE)/bin/node host/paperclip/bench/bench.mjs dist/paperclip $(PAPERCLIP) $$measures || exit; done
	PATH="$$PATH":$(BUBBLEWRAP)/bin $(NODE)/bin/node host/paperclip/bench/sandbox.mjs dist/paperclip $(SANDBOX_RUNTIME)
	go test -run '^$$' -bench . -benchtime 20x ./host
	go test -exec 'go run ./internal/testbed/habitat docker' -run '^$$' -bench Download -benchtime 20x ./host
	$(MACHINES) go test -tags targets -run '^$$' -bench . -benchtime 20x ./host/remote
	PAPERCLIP_PREFIX=$(PAPERCLIP) PATH=$(NODE)/bin:"$$PATH" go test -tags e2e -run '^$$' -bench . -benchtime 1x -timeout 30m ./host/paperclip/e2e

FUZZTIME ?= 3m
fuzz:
	for package in shared/mask plugin/internal/config plugin/internal/report plugin/internal/report/agent plugin/internal/gateway cmd/internal/cli; do \
		for target in $$(go test -list ^Fuzz ./$$package | grep ^Fuzz); do go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 10x ./$$package || exit; done; done

lint: $(GOLANGCI_LINT) $(BUF) .ci/node_modules examples/node-host/node_modules
	for target in $(TARGETS); do GOOS=$${target%/*} GOARCH=$${target#*/} go vet ./... || exit; done
	$(GOLANGCI_LINT) run --build-tags e2e,platforms,targets ./...
	$(GOLANGCI_LINT) run --build-tags portable ./plugin/...
	cd examples/temporal && go vet ./... && $(GOLANGCI_LINT) run ./...
	.ci/node_modules/.bin/tsc -p .ci/tsconfig.json
	.ci/node_modules/.bin/oxlint --deny-warnings host examples
	cd shared/transport && $(BUF) lint && $(BUF) breaking --against testdata/protocol-1.binpb

generate: $(BUF) $(PROTOC_GEN_GO) $(PROTOC_GEN_GRPC)
	cd shared/transport && PATH=$(dir $(PROTOC_GEN_GO)):$(dir $(PROTOC_GEN_GRPC)):"$$PATH" $(BUF) generate
	go test -count=1 -run TestPublishedSchemas ./plugin/internal/config -update

check-generated: generate
	git diff --exit-code -- shared/transport/internal docs/schemas
	go mod tidy -diff

check-dist: dist npm
	.ci/check-dist $(VERSION)

clean:
	rm -rf bin dist
