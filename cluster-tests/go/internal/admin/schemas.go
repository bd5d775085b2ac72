package admin

import (
	"net/http"
	"time"

	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/scenario"
)

var (
	firstSchema        = avro(`{"name":"price","type":"int"}`)
	widerSchema        = avro(`{"name":"price","type":"int"},{"name":"discount","type":"int","default":0}`)
	incompatibleSchema = avro(`{"name":"price","type":"string"}`)
)

func avro(fields string) utils.PostSchemaPayload {
	return utils.PostSchemaPayload{
		SchemaType: "AVRO",
		Schema:     `{"type":"record","name":"Order","fields":[` + fields + `]}`,
		Properties: map[string]string{"owner": "shop"},
	}
}

func schemaVersionsAreKept(env *scenario.Env) {
	topic, start := scenario.Create(env.Topic(), 2), time.Now()
	check.Status("no schema yet", check.ErrorOf(schemas().GetSchemaInfo(topic)), http.StatusNotFound)
	for _, payload := range []utils.PostSchemaPayload{firstSchema, widerSchema, firstSchema} {
		check.OK(schemas().CreateSchemaByPayload(topic, payload))
	}

	all := check.Must(schemas().GetAllSchemas(topic))
	check.Equal("versions", len(all), 2)
	for n, payload := range []utils.PostSchemaPayload{firstSchema, widerSchema} {
		version := int64(n)
		check.Equal("listed version", all[n].Version, version)
		checkSchema(all[n].SchemaInfo, payload)
		checkSchema(check.Must(schemas().GetSchemaInfoByVersion(topic, version)), payload)
		check.Equal("version by definition", check.Must(schemas().GetVersionByPayload(topic, payload)), version)
	}
	latest := check.Must(schemas().GetSchemaInfo(scenario.Partition(topic, 1)))
	checkSchema(latest, widerSchema)
	checkSince("timestamp", latest.Timestamp, start)
	check.Status("an unknown version", check.ErrorOf(schemas().GetSchemaInfoByVersion(topic, 2)), http.StatusNotFound)
}

func badSchemasAreRefused(env *scenario.Env) {
	topic := scenario.Create(env.Topic(), 0)
	check.OK(schemas().CreateSchemaByPayload(topic, firstSchema))
	check.Status("an incompatible schema", schemas().CreateSchemaByPayload(topic, incompatibleSchema), http.StatusConflict)
	check.Status("an invalid schema", schemas().CreateSchemaByPayload(topic, avro("{")), http.StatusUnprocessableEntity)

	check.Equal("verdict", check.Must(schemas().TestCompatibilityWithPostSchemaPayload(topic, widerSchema)),
		&utils.IsCompatibility{IsCompatibility: true, SchemaCompatibilityStrategy: utils.SchemaCompatibilityStrategyFull})
	// Pulsar says no with an error.
	verdict, err := schemas().TestCompatibilityWithPostSchemaPayload(topic, incompatibleSchema)
	check.That(err != nil || !verdict.IsCompatibility, "an incompatible schema was called compatible")
	check.Equal("versions", len(check.Must(schemas().GetAllSchemas(topic))), 1)
}

func deletedSchemaFreesTheTopic(env *scenario.Env) {
	topic := scenario.Create(env.Topic(), 0)
	check.OK(schemas().CreateSchemaByPayload(topic, firstSchema))
	for _, remove := range []func(string) error{schemas().DeleteSchema, schemas().ForceDeleteSchema} {
		check.OK(remove(topic))
		check.Status("a deleted schema", check.ErrorOf(schemas().GetSchemaInfo(topic)), http.StatusNotFound)
		check.OK(schemas().CreateSchemaByPayload(topic, incompatibleSchema))
		checkSchema(check.Must(schemas().GetSchemaInfo(topic)), incompatibleSchema)
	}
}

func checkSchema(got *utils.SchemaInfo, want utils.PostSchemaPayload) {
	check.Equal("schema", utils.PostSchemaPayload{SchemaType: got.Type, Schema: string(got.Schema), Properties: got.Properties}, want)
}
