package schemas

import (
	"github.com/apache/pulsar-client-go/pulsar"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

func protobufArrives(env *scenario.Env) {
	sent := newProtobuf("Order", "item")
	checkProtobuf(roundTrip(env, schemaOf(sent), sent), sent)
}

func protobufKeepsItsRootMessage(env *scenario.Env) {
	first, wider := newProtobuf("Order", "item"), newProtobuf("Order", "item", "note")
	send(env, schemaOf(first), first)
	checkProducerRefused(env, schemaOf(newProtobuf("Invoice", "item")))
	send(env, schemaOf(wider), wider)

	taken := messages.Take(env.Subscribe(pulsar.ConsumerOptions{Topic: env.Topic(), Schema: schemaOf(first)}).Receive, 2)
	check.Equal("schema version", taken[1].SchemaVersion(), version(1))
	checkProtobuf(taken[1], wider)
}

func checkProtobuf(message pulsar.Message, want proto.Message) {
	got := want.ProtoReflect().New().Interface()
	check.OK(message.GetSchemaValue(got))
	check.That(proto.Equal(got, want), "got %v, want %v", got, want)
}

func schemaOf(message proto.Message) pulsar.Schema {
	return pulsar.NewProtoNativeSchemaWithMessage(message, nil)
}

// newProtobuf makes a message type at run time, which needs no generated code. Each field holds its own name.
func newProtobuf(name string, fields ...string) proto.Message {
	definition := &descriptorpb.DescriptorProto{Name: &name}
	for i, field := range fields {
		definition.Field = append(definition.Field, &descriptorpb.FieldDescriptorProto{
			Name:   &field,
			Number: new(int32(i + 1)),
			Label:  descriptorpb.FieldDescriptorProto_LABEL_OPTIONAL.Enum(),
			Type:   descriptorpb.FieldDescriptorProto_TYPE_STRING.Enum(),
		})
	}
	file := check.Must(protodesc.NewFile(&descriptorpb.FileDescriptorProto{
		Name:        new("shop.proto"),
		Package:     new("shop"),
		Syntax:      new("proto3"),
		MessageType: []*descriptorpb.DescriptorProto{definition},
	}, nil))

	message := dynamicpb.NewMessage(file.Messages().Get(0))
	for i, field := range fields {
		message.Set(message.Descriptor().Fields().Get(i), protoreflect.ValueOfString(field))
	}
	return message
}
