export PATH := $(CURDIR)/build/go/bin:$(CURDIR)/build/tools:$(PATH)
export CGO_ENABLED := 1
# The linter's cache names the files of the checkout that filled it, so checkouts cannot share one.
export GOLANGCI_LINT_CACHE := $(CURDIR)/build/lint-cache
SHELL := /bin/bash

PREFIX ?= /usr/local
HOST_ARCH := $(subst x86_64,amd64,$(subst aarch64,arm64,$(shell uname -m)))
ARCH := $(HOST_ARCH)
FUZZ_SECONDS ?= 10
KILLS ?= 150

COMMIT := $(shell git describe --always --dirty 2>/dev/null)
# Without these tags, Go's net and os/user call parts of glibc that cannot be linked statically.
STATIC := -trimpath -tags netgo,osusergo
LDFLAGS := -linkmode external -extldflags -static
# Some tests run make, which must not take this one's options.
TEST_ENV := MAKEFLAGS= LOCKRUN_BIN=$(CURDIR)/bin/lockrun
GO_TEST := $(TEST_ENV) go test -count=1 -timeout 20m $(STATIC)
PYTEST := $(TEST_ENV) PYTHONDONTWRITEBYTECODE=1 pytest -q clients/python
NPM := $(TEST_ENV) npm --silent --prefix clients/typescript

# The program that writes the manual page and the completions runs on this host, whatever ARCH is.
BUILD_GENERATOR := go build $(STATIC) -o build/generate ./packaging/generate

BINARY := bin/lockrun
MCP_BINARY := bin/lockrun-mcp
TEST_BINARIES := build/tests
GUEST_SUITES := integration runtime engines
ifneq ($(ARCH),$(HOST_ARCH))
ifneq ($(ARCH),arm64)
$(error ARCH=$(ARCH): the one cross-build is for arm64)
endif
BINARY := bin/lockrun-arm64
MCP_BINARY := bin/lockrun-mcp-arm64
TEST_BINARIES := build/tests-arm64
CROSS_SETUP := arm64
ARM64_LIBS := $(CURDIR)/build/arm64/usr/lib/aarch64-linux-gnu
# Go's build cache keeps pkg-config's answer, which names the checkout that asked first. CGO_LDFLAGS is part of the cache's key.
CROSS := GOARCH=arm64 CC=aarch64-linux-gnu-gcc CGO_LDFLAGS=-L$(ARM64_LIBS) \
	PKG_CONFIG_SYSROOT_DIR=$(CURDIR)/build/arm64 PKG_CONFIG_LIBDIR=$(ARM64_LIBS)/pkgconfig
endif

.PHONY: build install uninstall dist demo test test-go test-clients test-python test-typescript test-vm test-k8s test-arm64 test-binaries fuzz soak lint bench clean

build:
	@scripts/setup build $(CROSS_SETUP)
	$(CROSS) go build $(STATIC) -ldflags '-s -w -X main.commit=$(COMMIT) $(LDFLAGS)' -o $(BINARY) ./cmd/lockrun
	CGO_ENABLED=0 GOARCH=$(ARCH) go build $(STATIC) -ldflags '-s -w -X main.commit=$(COMMIT)' -o $(MCP_BINARY) ./cmd/lockrun-mcp
	$(BUILD_GENERATOR)

# These are built only if they are out of date, so that `make && sudo make install` needs no Go as root.
$(BINARY): go.mod $(shell find cmd internal profiles clients/go -type f ! -name '*_test.go' ! -path '*/testdata/*')
	$(MAKE) build

$(MCP_BINARY): | $(BINARY)
	test -e $@ || $(MAKE) build

build/generate: $(wildcard packaging/generate/*.go internal/cli/*.go) | $(BINARY)
	$(BUILD_GENERATOR)

install: $(BINARY) $(MCP_BINARY) build/generate
	scripts/install $(BINARY) "$(DESTDIR)$(PREFIX:~/%=$(HOME)/%)"

uninstall:
	cd "$(DESTDIR)$(PREFIX:~/%=$(HOME)/%)" && rm -rf bin/lockrun{,-mcp} share/{,doc/,bash-completion/completions/}lockrun \
		share/{man/man1/lockrun{,-mcp}.1,zsh/site-functions/_lockrun,fish/vendor_completions.d/lockrun.fish}

dist: build
	@scripts/setup dist
	scripts/dist $(BINARY) $(ARCH) build/dist

demo: build
	@scripts/setup demo
	bin/lockrun -m 256M --pids 64 -t 30 -- python3 examples/demo.py

# The Go tests often wait, so the clients' tests run beside them.
test: build
	@scripts/setup test
	@$(MAKE) --no-print-directory --keep-going --jobs=2 --old-file=build test-go test-clients

test-go: build
	@scripts/setup test
	$(GO_TEST) ./...

test-clients: build
	@scripts/setup test
	$(PYTEST)
	$(NPM) test
	cd clients/go && $(GO_TEST) ./...

test-python: build
	@scripts/setup test
	$(PYTEST)

test-typescript: build
	@scripts/setup test
	$(NPM) test

test-binaries: build
	$(CROSS) go test -c $(STATIC) -ldflags '$(LDFLAGS)' -o $(TEST_BINARIES)/ $(GUEST_SUITES:%=./test/%)

test-vm: test-binaries
	@scripts/setup vm
	test/vm/run

test-k8s: test-binaries
	@scripts/setup vm k8s
	test/vm/run -k 6.12 -s k8s -r '^TestKubernetes' --copy build/kubernetes --copy examples/k8s-job

test-arm64:
	$(MAKE) ARCH=arm64 GUEST_SUITES='integration runtime' test-binaries
	@scripts/setup vm vm-arm64
	test/vm/run --arch arm64 --timeout 7200

fuzz:
	@scripts/setup build test
	scripts/fuzz $(FUZZ_SECONDS) $(FUZZ)

soak: build
	@scripts/setup test
	LOCKRUN_TEST_KILLS=$(KILLS) $(GO_TEST) -v -timeout 2h -run '^Test(Killed|FailedStep|BoxesMatch|OldKernel)' ./test/...

lint:
	@scripts/setup build lint
	golangci-lint run
	cd clients/go && golangci-lint run
	$(NPM) run typecheck
	$(NPM) run lint
	for cc in gcc clang; do $$cc -fsyntax-only -Wall -Wextra -Wshadow -Werror internal/nsexec/*.c || exit; done
	ruff check --no-cache clients examples internal test
	mypy --strict --cache-dir=/dev/null --enable-incomplete-feature=Unpack clients/python/{src,tests} examples internal/box/keeper/interpreter.py
	shellcheck packaging/completions/*.bash $$(grep -rlE '^#!/bin/(ba)?sh' .ci scripts packaging examples test/vm)

bench: build
	@scripts/setup bench
	$(NPM) run build
	go run ./test/bench -lockrun bin/lockrun $(BENCHFLAGS)

clean:
	rm -rf bin build
