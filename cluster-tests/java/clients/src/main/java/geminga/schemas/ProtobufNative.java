package geminga.schemas;

import static geminga.support.Check.equal;
import static geminga.support.Check.refused;
import static geminga.support.Messages.next;

import com.google.protobuf.DescriptorProtos.DescriptorProto;
import com.google.protobuf.DescriptorProtos.FieldDescriptorProto;
import com.google.protobuf.DescriptorProtos.FileDescriptorProto;
import com.google.protobuf.Descriptors.FileDescriptor;
import com.google.protobuf.Timestamp;
import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.Map;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClientException.IncompatibleSchemaException;
import org.apache.pulsar.client.api.Reader;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.schema.GenericRecord;
import org.apache.pulsar.client.api.schema.GenericSchema;
import org.apache.pulsar.client.impl.schema.ProtobufNativeSchemaUtils;
import org.apache.pulsar.common.schema.SchemaInfo;
import org.apache.pulsar.common.schema.SchemaType;

/** Schemas that are Protobuf descriptors. */
public final class ProtobufNative extends Fixture {
  @Scenario
  public void generatedMessageArrives() throws Exception {
    Schema<Timestamp> schema = Schema.PROTOBUF_NATIVE(Timestamp.class);
    Consumer<Timestamp> consumer =
        client.newConsumer(schema).topic(topic).subscriptionName(SUBSCRIPTION).subscribe();
    Timestamp value = Timestamp.newBuilder().setSeconds(7).setNanos(9).build();
    client.newProducer(schema).topic(topic).create().send(value);
    equal("the message", value, next(consumer).getValue());
  }

  @Scenario
  public void fieldMayBeAdded() throws Exception {
    createSubscription();
    attach(message("Sale", "price"));
    GenericSchema<GenericRecord> wider = message("Sale", "price", "discount");
    attach(wider).send(wider.newRecordBuilder().set("price", 100).set("discount", 5).build());

    Reader<GenericRecord> reader = client.newReader(Schema.AUTO_CONSUME())
        .topic(topic)
        .startMessageId(MessageId.earliest)
        .create();
    equal("the new field", 5, next(reader).getValue().getField("discount"));
  }

  @Scenario
  public void rootMessageMayNotChange() throws Exception {
    attach(message("Sale", "price"));
    refused("another root message", IncompatibleSchemaException.class,
        () -> attach(message("Refund", "price")));
  }

  private Producer<GenericRecord> attach(Schema<GenericRecord> schema) throws Exception {
    return client.newProducer(schema).topic(topic).create();
  }

  /** Built here, so that the build needs no Protobuf compiler. Each field is an int32. */
  private static GenericSchema<GenericRecord> message(String name, String... fields)
      throws Exception {
    var message = DescriptorProto.newBuilder().setName(name);
    for (String field : fields) {
      message.addField(FieldDescriptorProto.newBuilder()
          .setName(field)
          .setNumber(message.getFieldCount() + 1)
          .setLabel(FieldDescriptorProto.Label.LABEL_OPTIONAL)
          .setType(FieldDescriptorProto.Type.TYPE_INT32));
    }
    var file = FileDescriptorProto.newBuilder().setName("shop.proto").setPackage("shop");
    var built =
        FileDescriptor.buildFrom(file.addMessageType(message).build(), new FileDescriptor[0]);
    return Schema.generic(SchemaInfo.builder()
        .name("")
        .type(SchemaType.PROTOBUF_NATIVE)
        .schema(ProtobufNativeSchemaUtils.serialize(built.findMessageTypeByName(name)))
        .properties(Map.of())
        .build());
  }
}
