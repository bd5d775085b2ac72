.PHONY: run test setup lint chaos chaos-binaries compose-test bench bench-failover bench-topics bench-migration

PROMTOOL = PATH="target/tools/usr/bin:$$PATH" promtool

# One node on 127.0.0.1, with its data in ./data.
run:
	@scripts/setup
	cargo run --locked --release -p geminga -- serve

test: lint
	cargo test --locked --workspace --doc
	cargo nextest run --locked --workspace

lint: setup
	cargo fmt --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	target/venv/bin/ruff check
	target/venv/bin/ruff format --check
	shellcheck scripts/setup .ci/run deploy/geminga-ready
	$(PROMTOOL) check config deploy/prometheus/prometheus.yml
	$(PROMTOOL) test rules deploy/prometheus/alerts.test.yml

# docker-compose.yml under faults, with the binary that `make test` builds or TEST_GEMINGA=PATH.
compose-test: setup
ifndef TEST_GEMINGA
	cargo nextest run --locked --workspace --no-run
endif
	target/venv/bin/python cluster-tests/compose/main.py $(COMPOSE_TEST_FLAGS) \
		"$(or $(TEST_GEMINGA),target/debug/geminga-under-test)"

setup:
	@scripts/setup tests

MINUTES ?= 45
SEEDS ?= 20
FIRST_SEED ?= 1
CHAOS_DIR = $(or $(BINARIES),target/chaos)

# At least MINUTES in all. With BINARIES=DIR it builds nothing, and runs the copies there.
chaos: $(if $(BINARIES),,chaos-binaries)
	$(CHAOS_DIR)/chaos $(CHAOS_DIR)/geminga --minutes $(MINUTES) --seeds $(SEEDS) --first-seed $(FIRST_SEED)

# Copies, so that a rebuild does not change the nodes that a run restarts.
chaos-binaries: setup
	cargo build --locked --workspace --bins
	mkdir -p $(CHAOS_DIR)
	install target/debug/chaos target/debug/geminga target/debug/deps/libgeminga_disk_shim.so $(CHAOS_DIR)

# About four minutes, on an otherwise idle machine.
bench:
	@scripts/setup
	cargo build --locked --release -p geminga
	cargo run --locked -p geminga-cluster-tests --bin bench -- target/release/geminga

# About twenty minutes, on an otherwise idle machine.
bench-failover:
	@scripts/setup
	cargo build --locked --release --workspace --bins
	target/release/bench-failover target/release/geminga

# 100,000 topics. About four minutes, on an otherwise idle machine.
bench-topics:
	@scripts/setup
	cargo build --locked --release --workspace --bins
	target/release/bench-topics target/release/geminga

# Writes 15 GB. About two minutes, on an otherwise idle machine.
bench-migration:
	@scripts/setup
	cargo build --locked --release --workspace --bins
	target/release/bench-migration target/release/geminga
