# The pinned tools, each installed on first use. None is in go.mod, so that importers do not inherit them.

BUF = $(CACHE)/buf@v1.76.0/buf
GOLANGCI_LINT = $(CACHE)/golangci-lint@v2.15.0/golangci-lint
PROTOC_GEN_GO = $(CACHE)/protoc-gen-go@v1.36.12/protoc-gen-go
PROTOC_GEN_GRPC = $(CACHE)/protoc-gen-go-grpc@v1.6.2/protoc-gen-go-grpc
NODE = $(CACHE)/nodejs-24
TEMPORAL = $(CACHE)/temporalio-cli
PAPERCLIP = $(CACHE)/paperclipai@2026.916.1
AGENT_CLIS = $(CACHE)/agent-clis-1
VERDACCIO = $(CACHE)/verdaccio@6
PROMETHEUS = $(CACHE)/prometheus-2
SYSTEMD_DISK = $(CACHE)/systemd-252.img
BUBBLEWRAP = $(CACHE)/bubblewrap
SANDBOX_RUNTIME = $(CACHE)/sandbox-runtime@0.0.84
GUESTS = $(CACHE)/linux-6.1-amd64 $(CACHE)/linux-6.1-arm64 $(CACHE)/linux-6.12-amd64
BUSYBOXES = $(CACHE)/busybox-amd64 $(CACHE)/busybox-arm64
DROPBEAR = $(CACHE)/dropbear-arm64
TARGET_TOOLS = $(CACHE)/uv-and-nodejs
WINE = $(CACHE)/wine-10
KUBERNETES = $(CACHE)/kubernetes-1.34
SERVERS = $(CACHE)/servers-1

$(BUF): PACKAGES = github.com/bufbuild/buf/cmd
$(GOLANGCI_LINT): PACKAGES = github.com/golangci/golangci-lint/v2/cmd
$(PROTOC_GEN_GO): PACKAGES = google.golang.org/protobuf/cmd
$(PROTOC_GEN_GRPC): PACKAGES = google.golang.org/grpc/cmd
$(BUF) $(GOLANGCI_LINT) $(PROTOC_GEN_GO) $(PROTOC_GEN_GRPC): | cache
	GOBIN=$(@D) go install $(PACKAGES)/$(notdir $(@D))

$(NODE): CONDA_PACKAGE = nodejs=24
$(TEMPORAL): CONDA_PACKAGE = temporalio-cli
$(BUBBLEWRAP): CONDA_PACKAGE = bubblewrap socat ripgrep
$(KUBERNETES): CONDA_PACKAGE = kubernetes-server=1.34 kubernetes-client=1.34 etcd
$(TARGET_TOOLS): CONDA_PACKAGE = uv nodejs=24
$(NODE) $(TEMPORAL) $(BUBBLEWRAP) $(KUBERNETES) $(TARGET_TOOLS): | cache
	@command -v micromamba > /dev/null || { echo "Installing $(CONDA_PACKAGE) needs micromamba." >&2; exit 1; }
	micromamba create -y -q -p $@ -c conda-forge $(CONDA_PACKAGE) || { rm -rf $@; exit 1; }

# None of these has a lock file. The date pins their dependencies, which are at times published half.
NPM_BEFORE = 2026-12-15
$(SANDBOX_RUNTIME): SCOPE = @anthropic-ai/
$(SANDBOX_RUNTIME): NPM_BEFORE = 2026-12-20
$(PAPERCLIP) $(SANDBOX_RUNTIME) $(VERDACCIO): | $(NODE)
	PATH=$(NODE)/bin:"$$PATH" npm install --no-audit --no-fund --before $(NPM_BEFORE) --prefix $@.partial $(SCOPE)$(@F)
	mv $@.partial $@

# Give the directory a new number with any change here.
$(AGENT_CLIS): | $(NODE)
	PATH=$(NODE)/bin:"$$PATH" npm install --no-audit --no-fund --prefix $@.partial \
		@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 @google/gemini-cli@0.72.0 opencode-ai@1.19.5
	mv $@.partial $@

$(CACHE)/linux-6.1-amd64: DEBS = bookworm amd64 linux-image-cloud-amd64@
$(CACHE)/linux-6.1-arm64: DEBS = bookworm arm64 linux-image-cloud-arm64@
$(CACHE)/linux-6.12-amd64: DEBS = trixie amd64 linux-image-cloud-amd64@
$(CACHE)/busybox-amd64: DEBS = bookworm amd64 busybox-static
$(CACHE)/busybox-arm64: DEBS = bookworm arm64 busybox-static
$(DROPBEAR): DEBS = bookworm arm64 dropbear-bin+
$(PROMETHEUS): DEBS = bookworm $$(dpkg --print-architecture) prometheus
$(WINE): DEBS = trixie amd64 wine64+ dash+
# These are laid over this machine's /usr, so they are of its own suite. Give the directory a new number with any change here.
$(SERVERS): DEBS = $$(. /etc/os-release; echo $$VERSION_CODENAME) $$(dpkg --print-architecture) \
	openssh-server libwrap0 fish fish-common libpcre2-32-0 tcsh containerd runc libseccomp2 containernetworking-plugins busybox-static
$(GUESTS) $(BUSYBOXES) $(DROPBEAR) $(PROMETHEUS) $(WINE) $(SERVERS): | cache
	.ci/unpack-debs $@ $(DEBS)

$(SYSTEMD_DISK): | cache
	.ci/systemd-disk $@

%/node_modules: %/package-lock.json
	cd $* && npm ci --no-audit --no-fund --ignore-scripts
	touch $@

# Programs are run from the cache, so it must not be one that another user prepared.
.PHONY: cache
cache:
	@mkdir -p -m 755 $(CACHE) && test -O $(CACHE) || { echo "$(CACHE) belongs to another user; set CACHE." >&2; exit 1; }
