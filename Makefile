.PHONY: run dist test setup lint simulate chaos chaos-regions chaos-binaries upgrade-test move-test fuzz compose-test bench bench-classic bench-memory bench-failover bench-topics bench-migration bench-limits bench-transactions bench-tiering bench-replication

PROMTOOL = PATH="target/tools/usr/bin:$$PATH" promtool
GO = CGO_ENABLED=0 go
CHECKS = target/tools/checks/bin
RUST_SUITE = --manifest-path cluster-tests/rust/Cargo.toml
WEB = CONDA_PREFIX="$(CURDIR)/target/tools/web" PATH="$(CURDIR)/target/tools/web/bin:$$PATH"

# One node on 127.0.0.1, with its data in ./data.
run:
	@scripts/setup
	cargo run --locked --release -p geminga -- serve

# An archive with a self-contained binary. It compiles RocksDB in.
dist:
	@scripts/setup
	scripts/dist

# The tests leave the cores half idle, so the linters run beside them, at the lowest priority.
# That is a plain `make`, since a line with $(MAKE) would run even under --dry-run.
test: setup
	cargo nextest run --locked --workspace --no-run
	cargo test --locked --workspace --doc
	nice -n 19 make --assume-old=setup lint >target/lint.log 2>&1 & \
		cargo nextest run --locked --workspace; tested=$$?; \
		wait $$! || { cat target/lint.log; exit 1; }; exit $$tested

lint: setup
	cargo fmt --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo check --locked -p geminga-client  # as its users build it, without the node's features
	cargo fmt --check $(RUST_SUITE)
	cargo clippy --locked $(RUST_SUITE) --target-dir target/rust -- -D warnings
	$(CHECKS)/cargo-deny --locked --log-level error check licenses
	$(CHECKS)/cargo-machete
	$(CHECKS)/lychee --offline --include-fragments --no-progress README.md docs
	target/venv/bin/ruff check
	target/venv/bin/ruff format --check
	target/venv/bin/mypy --strict --ignore-missing-imports --no-site-packages examples
	$(WEB) biome ci --error-on-warnings
	$(WEB) tsc -p node/console/jsconfig.json
	! gofmt -l cluster-tests/go examples/go | grep .
	cd cluster-tests/go && $(GO) vet ./... && $(GO) tool staticcheck ./...
	cd examples/go && $(GO) vet ./... && CGO_ENABLED=0 "$$($(GO) -C ../../cluster-tests/go tool -n staticcheck)" ./...
	shellcheck scripts/* .ci/run deploy/geminga-ready fuzz/instrument cluster-tests/manual/*.sh
	scripts/lint-chart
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

FIRST_SEED ?= 1

# Until SEEDS have run, or MINUTES have passed. With neither, it runs 1000 seeds.
# WORKLOAD picks the seeds that have it, and WORKLOAD=everything those that have all at once.
simulate:
	@scripts/setup
	FIRST_SEED=$(FIRST_SEED) SEEDS=$(SEEDS) MINUTES=$(MINUTES) WORKLOAD=$(WORKLOAD) \
		cargo test --locked --profile simulation -p geminga --lib -- --exact sim::many_seeds --ignored --nocapture

CHAOS_DIR = $(or $(BINARIES),target/chaos)

# At least MINUTES in all. With BINARIES=DIR it builds nothing, and runs the copies there.
chaos: $(if $(BINARIES),,chaos-binaries)
	$(CHAOS_DIR)/chaos $(CHAOS_DIR)/geminga --minutes $(or $(MINUTES),45) --seeds $(or $(SEEDS),20) --first-seed $(FIRST_SEED)

# Two clusters that replicate to each other.
chaos-regions: $(if $(BINARIES),,chaos-binaries)
	$(CHAOS_DIR)/chaos $(CHAOS_DIR)/geminga --regions --minutes $(or $(MINUTES),15) --seeds $(or $(SEEDS),6) --first-seed $(FIRST_SEED)

# Copies, so that a rebuild does not change the nodes that a run restarts.
chaos-binaries: setup
	cargo build --locked --workspace --bins
	mkdir -p $(CHAOS_DIR)
	install target/debug/chaos target/debug/geminga target/debug/deps/libgeminga_disk_shim.so $(CHAOS_DIR)

# The last release: its commit, and where it is built.
RELEASE = 6fa4baf
RELEASE_DIR = target/releases/$(RELEASE)
UPGRADE_SEEDS ?= 1

# A rolling upgrade from it under the chaos workload, and then its SDK against the new nodes.
upgrade-test: $(if $(BINARIES),,chaos-binaries)
	scripts/build-release $(RELEASE)
	$(CHAOS_DIR)/chaos $(CHAOS_DIR)/geminga --upgrade-from $(RELEASE_DIR)/geminga \
		--seeds $(UPGRADE_SEEDS) --first-seed $(FIRST_SEED)
	$(RELEASE_DIR)/chaos $(CHAOS_DIR)/geminga --seeds 1 --minutes 1.5 --faults kill,terminate,pause,isolate

FUZZ_SECONDS ?= 300
FUZZ_TARGETS ?= frames entry name journal object backup metadata credentials schemas requests settings records

# The corpora, and any input that fails, stay in target/fuzz.
fuzz:
	@scripts/setup
	RUSTC_WORKSPACE_WRAPPER=$(CURDIR)/fuzz/instrument \
		cargo build --locked --release --workspace --features libfuzzer --bin fuzz
	mkdir -p target/fuzz
	cd target/fuzz && for target in $(FUZZ_TARGETS); do \
		FUZZ_TARGET=$$target ../release/fuzz -max_total_time=$(FUZZ_SECONDS) -timeout=10 $$target || exit; \
	done

# A Java producer on a plain topic, and on a scalable one. About three minutes.
bench-classic: setup
	cargo build --locked --release --workspace --bins
	target/release/bench-classic target/release/geminga

# A node with 1 GiB under a crowd of clients, for two minutes.
bench-memory:
	@scripts/setup
	cargo build --locked --release --workspace --bins
	target/release/bench-memory target/release/geminga

# Beside NATS, Kafka and Pulsar, which it installs. NATS_SERVER=PATH names another nats-server. Over an
# hour, on an otherwise idle machine. For other parts or lengths, see BENCH_FLAGS=--help.
bench:
	@scripts/setup peers
	cargo build --locked --release --workspace --bins
	PATH="target/tools/nats:$$PATH" target/release/bench target/release/geminga --charts docs/charts $(BENCH_FLAGS)

# About half an hour, on an otherwise idle machine.
bench-failover: setup
	cargo build --locked --release --workspace --bins
	target/release/bench-failover target/release/geminga

# A million topics, or TOPICS. 100,000 take about four minutes, on an otherwise idle machine.
bench-topics:
	@scripts/setup
	cargo build --locked --release --workspace --bins
	target/release/bench-topics target/release/geminga $(TOPICS)

# Writes 15 GB. About two minutes, on an otherwise idle machine.
bench-migration:
	@scripts/setup
	cargo build --locked --release --workspace --bins
	target/release/bench-migration target/release/geminga

# About three minutes, on an otherwise idle machine.
bench-limits:
	@scripts/setup
	cargo build --locked --release --workspace --bins
	target/release/bench-limits target/release/geminga

# What a million transactions leave behind. About five minutes.
bench-transactions:
	@scripts/setup
	cargo build --locked --release --workspace --bins
	target/release/bench-transactions target/release/geminga

# Needs 25 GB of disk. About a quarter of an hour, on an otherwise idle machine.
bench-tiering: setup
	cargo build --locked --release --workspace --bins
	target/release/bench-tiering target/release/geminga

bench-replication:
	@scripts/setup
	cargo build --locked --release --workspace --bins
	target/release/bench-replication target/release/geminga

# A Java application's move from three real Pulsar brokers.
move-test:
	@scripts/setup peers
	cargo nextest run --locked --workspace --run-ignored only from_real_pulsar
