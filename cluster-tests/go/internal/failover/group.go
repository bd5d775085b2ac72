// Package failover has the scenarios in which a topic's owner is killed in mid-flow.
package failover

import (
	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/scenario"
)

// Group is run as `failover`.
var Group = scenario.Group{Sequential: true, Scenarios: map[string]func(*scenario.Env){
	"exclusive": flow{kind: pulsar.Exclusive, consumers: 1, count: 3000, batched: true}.run,
	"failover":  flow{kind: pulsar.Failover, consumers: 2, count: 3000, batched: true}.run,
	"shared":    flow{kind: pulsar.Shared, consumers: 2, count: 3000, batched: true}.run,
	// A batch goes to one consumer, whatever its keys.
	"key-shared": flow{kind: pulsar.KeyShared, consumers: 2, count: 3000}.run,
	"chunked":    flow{kind: pulsar.Exclusive, consumers: 1, count: 12, padding: 1_500_000}.run,
}}
