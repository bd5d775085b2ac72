package main

import (
	"bufio"
	"encoding/json"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/apache/pulsar-client-go/pulsar"
)

// line is one report to the runner, which takes a missing field as zero.
type line struct {
	Token   int     `json:"token,omitempty"`
	ID      []int64 `json:"id,omitempty"`
	Payload string  `json:"payload,omitempty"`
	Error   string  `json:"error,omitempty"`
}

var output sync.Mutex

func report(it line) {
	output.Lock()
	defer output.Unlock()
	if json.NewEncoder(os.Stdout).Encode(it) != nil {
		os.Exit(1)
	}
}

// describe gives nil for the receipt of a resend that was dropped as a duplicate, which has no id.
func describe(id pulsar.MessageID) []int64 {
	if id.LedgerID() < 0 || id.EntryID() < 0 {
		return nil
	}
	return []int64{int64(max(id.PartitionIdx(), 0)), id.LedgerID(), id.EntryID(), int64(max(id.BatchIdx(), 0))}
}

// latin1 maps each byte to a character, so that JSON can carry even a damaged payload.
func latin1(payload []byte) string {
	var text strings.Builder
	text.Grow(len(payload))
	for _, b := range payload {
		text.WriteRune(rune(b))
	}
	return text.String()
}

// forEachOrder calls obey with each line of the input, however long, until the input ends.
func forEachOrder(obey func(order string) error) error {
	input := bufio.NewReader(os.Stdin)
	for {
		order, err := input.ReadString('\n')
		if err == io.EOF {
			return nil
		}
		if err == nil {
			err = obey(strings.TrimSuffix(order, "\n"))
		}
		if err != nil {
			return err
		}
	}
}
