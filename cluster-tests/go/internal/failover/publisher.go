package failover

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
)

// publisher sends a flow's messages without waiting for receipts.
type publisher struct {
	flow     flow
	producer pulsar.Producer
	sent     int
	answered atomic.Int64
	failure  atomic.Pointer[error]
}

func (p *publisher) send(count int) {
	for range count {
		p.producer.SendAsync(context.Background(), p.flow.message(p.sent), p.onOutcome)
		p.sent++
	}
}

func (p *publisher) onOutcome(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
	if err != nil {
		p.failure.CompareAndSwap(nil, &err)
	}
	p.answered.Add(1)
}

// sendDuring keeps sends in flight for as long as the fault takes.
func (p *publisher) sendDuring(fault func()) {
	outcome := make(chan error, 1)
	go func() { outcome <- check.Catch(fault) }()
	for window := max(p.flow.count/30, 2); len(outcome) == 0; time.Sleep(time.Millisecond) {
		if p.sent-int(p.answered.Load()) < window {
			p.send(window / 2)
		}
	}
	check.OK(<-outcome)
}

func (p *publisher) awaitReceipts() {
	check.Eventually(func() { check.Equal("answered sends", int(p.answered.Load()), p.sent) })
	if failure := p.failure.Load(); failure != nil {
		check.OK(*failure)
	}
}
