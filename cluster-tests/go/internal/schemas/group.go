// Package schemas has the scenarios of typed producers and consumers. This client has no KeyValue schema.
package schemas

import (
	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/scenario"
)

// Group is run as `schemas`.
var Group = scenario.Group{Scenarios: map[string]func(*scenario.Env){
	"string": stringArrives,
	"bytes":  bytesArrive,
	"int8":   valueArrives(pulsar.NewInt8Schema(nil), int8(-8)),
	"int16":  valueArrives(pulsar.NewInt16Schema(nil), int16(-1600)),
	"int32":  valueArrives(pulsar.NewInt32Schema(nil), int32(1<<30)),
	"int64":  valueArrives(pulsar.NewInt64Schema(nil), int64(-1<<60)),
	"float":  valueArrives(pulsar.NewFloatSchema(nil), float32(1.5)),
	"double": valueArrives(pulsar.NewDoubleSchema(nil), -2.25),
	"json":   valueArrives(pulsar.NewJSONSchema(firstOrder, nil), order{ID: 1, Price: 100}),
	"avro":   valueArrives(pulsar.NewAvroSchema(firstOrder, nil), order{ID: 1, Price: 100}),

	"avro-evolution":           oldConsumerReadsNewRecords("SERVICE_URL"),
	"avro-evolution-over-http": oldConsumerReadsNewRecords("ADMIN_URL"),
	"schema-per-message":       messageBringsItsOwnSchema,

	"protobuf-native":           protobufArrives,
	"protobuf-native-evolution": protobufKeepsItsRootMessage,

	"incompatible-avro": incompatibleRecordIsRefused,
	"other-type":        otherTypeIsRefused,
	"consumer-first":    unusedTopicTakesConsumersSchema,
	"schemaless-first":  usedTopicRefusesConsumersSchema,
}}
