// One producer, consumer or reader of the unchanged Go client, driven by the chaos runner.
//
//	chaos SERVICE_URL TOPIC produce Plain|Batched|Chunked
//	chaos SERVICE_URL TOPIC consume SUBSCRIPTION Exclusive|Failover|Shared|KeyShared
//	chaos SERVICE_URL TOPIC read
//
// It prints a line of JSON for its start, and then for each receipt or message. A producer is given
// lines of `TOKEN KEY PAYLOAD`, and a consumer lines of `ack TOKEN` or `nack TOKEN`. It closes when
// its input ends. For a cluster with TLS and tokens, set CA_FILE and APP_TOKEN.
package main

import (
	"fmt"
	"os"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		report(line{Error: err.Error()})
	}
}

func run(args []string) error {
	if len(args) < 3 {
		return fmt.Errorf("expected a URL, a topic and a role, not %q", args)
	}
	url, topic, role, rest := args[0], args[1], args[2], args[3:]
	options := pulsar.ClientOptions{
		URL:                   url,
		ConnectionTimeout:     2 * time.Second,
		TLSTrustCertsFilePath: os.Getenv("CA_FILE"),
	}
	if token := os.Getenv("APP_TOKEN"); token != "" {
		options.Authentication = pulsar.NewAuthenticationToken(token)
	}
	client, err := pulsar.NewClient(options)
	if err != nil {
		return err
	}
	switch {
	case role == "produce" && len(rest) == 1:
		err = produce(client, topic, rest[0])
	case role == "consume" && len(rest) == 2:
		err = consume(client, topic, rest[0], rest[1])
	case role == "read" && len(rest) == 0:
		err = read(client, topic)
	default:
		err = fmt.Errorf("unknown role %q", args[2:])
	}
	if err == nil {
		client.Close()
	}
	return err
}
