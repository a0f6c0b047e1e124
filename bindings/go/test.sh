#!/usr/bin/env bash
# Lints and tests the Go binding, and builds the sample and the README's program.
# shellcheck source=bindings/testing.sh
source "$(dirname "$0")/../testing.sh"

export CC="${CC:-cc}"
need go gofmt pkg-config "$CC"
export CGO_ENABLED=1 GOPROXY=off GOTOOLCHAIN=local GOWORK=off
# Everything is built with -race, so that an empty cache compiles the standard library only once.
export GOFLAGS="-race -buildvcs=false"
# Go's cache doesn't see a header outside the module change, but it does see these flags.
header_sum=$(cksum <"$INLAY_SDK/include/inlay.h")
export CGO_CFLAGS="-O2 -Wall -Werror -DINLAY_HEADER_SUM=${header_sum%% *}"
export CGO_LDFLAGS="-Wl,-rpath,$INLAY_SDK/lib"

# The README's program is a module of its own, as a user's is.
user_module="$INLAY_BUILD/user"
mkdir -p "$user_module"
readme_block go >"$user_module/main.go"
printf 'module readme\n\ngo 1.24\n\nrequire inlay v0.0.0\n\nreplace inlay => "%s"\n' "$PWD" >"$user_module/go.mod"

unformatted=$(gofmt -d . "$user_module") || true
if [[ -n $unformatted ]]; then
    echo "$unformatted" >&2
    exit 1
fi

go vet ./...
go test -count=1 -timeout=3m .
go build -o "$INLAY_BUILD/sample" ./cmd/sample
go build -C "$user_module" -o "$INLAY_BUILD/readme" .
