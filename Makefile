export PATH := $(CURDIR)/build/go/bin:$(CURDIR)/build/tools:$(PATH)
export CGO_ENABLED := 1
SHELL := /bin/bash

COMMIT := $(shell git describe --always --dirty 2>/dev/null)
# Without these tags, Go's net and os/user call parts of glibc that cannot be linked statically.
STATIC := -trimpath -tags netgo,osusergo
LDFLAGS := -linkmode external -extldflags -static

.PHONY: build demo test test-vm test-binaries lint bench clean

build:
	@scripts/setup build
	go build $(STATIC) -ldflags '-s -w -X main.commit=$(COMMIT) $(LDFLAGS)' -o bin/lockrun ./cmd/lockrun

demo: build
	@scripts/setup test
	bin/lockrun -m 256M --pids 64 -t 30 -- python3 examples/demo.py

test: build
	@scripts/setup test
	LOCKRUN_BIN=$(CURDIR)/bin/lockrun go test -count=1 $(STATIC) ./...

test-binaries: build
	go test -c $(STATIC) -ldflags '$(LDFLAGS)' -o build/tests/ $(wildcard ./test/integration ./test/runtime ./test/engines)

test-vm: test-binaries
	@scripts/setup vm
	test/vm/run

lint:
	@scripts/setup build lint
	go vet ./...
	golangci-lint run
	for cc in gcc clang; do $$cc -fsyntax-only -Wall -Wextra -Wshadow -Werror internal/nsexec/*.c || exit; done
	ruff check --no-cache examples test
	mypy --strict --cache-dir=/dev/null examples
	shellcheck .ci/run scripts/setup test/vm/{run,guest,boot,image,pack,provision,crictl} test/vm/rootfs/usr/local/sbin/*

bench: build
	@scripts/setup bench
	go run ./test/bench -lockrun bin/lockrun

clean:
	rm -rf bin build
