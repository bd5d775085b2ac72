// Package interop writes and reads the messages that cross between the clients of different languages.
package interop

import (
	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/messages"
	"geminga/cluster-tests/internal/scenario"
)

// Send is run as `send PREFIX`.
func Send(prefix string) scenario.Group {
	return group(prefix, map[string]func(*scenario.Env, string){
		"plain": sendPlain, "chunked": sendChunked, "avro": sendAvro,
	})
}

// Receive is run as `receive PREFIX`.
func Receive(prefix string) scenario.Group {
	return group(prefix, map[string]func(*scenario.Env, string){
		"plain": receivePlain, "chunked": receiveChunked, "avro": receiveAvro,
	})
}

func group(prefix string, stepsBySuffix map[string]func(env *scenario.Env, topic string)) scenario.Group {
	scenarios := map[string]func(*scenario.Env){}
	for suffix, steps := range stepsBySuffix {
		scenarios[suffix] = func(env *scenario.Env) { steps(env, prefix+"-"+suffix) }
	}
	return scenario.Group{Scenarios: scenarios}
}

// readAll wants the topic to hold just so many messages.
func readAll(env *scenario.Env, options pulsar.ReaderOptions, count int) []pulsar.Message {
	reader := env.Reader(options)
	taken := messages.Take(reader.Next, count)
	// After a chunked message, this client's HasNext is true even at the end.
	check.Equal("the last message's id", place(taken[count-1].ID()), place(check.Must(reader.GetLastMessageID())))
	return taken
}

func place(id pulsar.MessageID) [3]int64 {
	return [3]int64{id.LedgerID(), id.EntryID(), int64(max(id.BatchIdx(), 0))}
}
