.PHONY: run test setup lint bench bench-failover bench-topics bench-migration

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
	shellcheck scripts/setup .ci/run

setup:
	@scripts/setup tests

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
