# PG_CONFIG chooses the PostgreSQL to build for. The work is done in scripts/.
PG_CONFIG ?= pg_config
export PG_CONFIG

.PHONY: build setup demo psql test test-unit test-server test-citus test-install test-upgrade lint bench install uninstall package
.NOTPARALLEL:

build: setup
	@scripts/cargo-pg build --lib --release

setup:
	@scripts/setup

demo: setup
	@scripts/with-postgres psql -X -q <examples/demo.sql

psql: setup
	@scripts/with-postgres psql

# `make test TEST=unique` runs the tests with "unique" in their name.
test: test-unit test-server

test-unit: setup
ifndef CROFT_PREBUILT
	@scripts/cargo-pg test --lib -- $(TEST)
endif

test-server:
	@scripts/setup --clients
	@scripts/with-postgres cargo test -p croft_tests --test server -- $(TEST)

test-citus: setup
	@test -f "$$("$(PG_CONFIG)" --sharedir)/extension/citus.control" || { \
		echo "error: the PostgreSQL of $(PG_CONFIG) has no Citus: set PG_CONFIG to one that has" >&2; exit 1; }
	@scripts/with-postgres cargo test -p croft_tests --test citus -- $(TEST)

# Tests the committed HEAD, not the working tree.
test-install: setup
	@scripts/check-install

test-upgrade: setup
	@scripts/check-upgrade

lint: setup
	@scripts/lint

bench: setup
ifneq ($(filter --instructions,$(BENCH)),)
	@command -v valgrind >/dev/null || scripts/setup valgrind
endif
	@PROFILE=release CROFT_HEADERS="$$("$(PG_CONFIG)" --includedir-server)" \
		scripts/with-postgres cargo run --release -p bench -- $(BENCH)

install: setup
	@PROFILE=release scripts/install "$(DESTDIR)"

uninstall:
	@scripts/uninstall "$(DESTDIR)"

package: setup
	@scripts/package
