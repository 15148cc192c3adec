VERSION ?= 0.1.0-dev
TARGETS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64
# Tools and test servers are kept outside the checkout, where any user can read them.
CACHE ?= /var/tmp/paperclip-process-adapter

GO_BUILD = CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)'

.PHONY: build package
build:
	$(GO_BUILD) -o bin/ ./cmd/...

package: build
	rm -rf dist/paperclip
	bin/adapter-host paperclip pack dist/paperclip
